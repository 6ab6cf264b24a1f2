// Plays an AnimationClip on a posed SigncastAvatar in the mock engine for test_unity_component.py. Prints the
// character's state as JSON, while the clip is sampled and afterwards. The argument is a stream's URL.
using System;
using System.Reflection;
using Newtonsoft.Json;
using Signcast;
using UnityEngine;

static class UnityClipHarness
{
    static void Main(string[] arguments)
    {
        Transform root = new Transform(), animatedJoint = new Transform(), otherJoint = new Transform(), accessory = new Transform();
        var skin = new SkinnedMeshRenderer { sharedMesh = new Mesh() };
        Component.MockComponents.AddRange(new Component[] { root, animatedJoint, otherJoint, accessory, skin });
        Action printState = () => Console.WriteLine(JsonConvert.SerializeObject(new
        {
            animated_joint = animatedJoint.localRotation.x,
            other_joint = otherJoint.localRotation.x,
            accessory = accessory.localRotation.x,
            blend_shape = skin.GetBlendShapeWeight(0),
        }));

        var avatar = new SigncastAvatar { url = arguments[0], joints = new[] { root, animatedJoint, otherJoint }, bakedBody = new TextAsset("{\"face\":[]}") };
        Action<string> invokeCallback = name => typeof(SigncastAvatar).GetMethod(name, BindingFlags.Instance | BindingFlags.NonPublic).Invoke(avatar, null);
        invokeCallback("OnEnable");
        animatedJoint.localRotation = otherJoint.localRotation = new Quaternion(0.25f, 0, 0, 1);
        skin.SetBlendShapeWeight(0, 25);
        var clip = new AnimationClip { legacy = true };
        clip.MockApplyCurves = () =>
        {
            animatedJoint.localRotation = accessory.localRotation = new Quaternion(0.5f, 0, 0, 1);
            skin.SetBlendShapeWeight(0, 50);
            printState();
        };
        avatar.Play(clip);
        printState();
        invokeCallback("OnDisable"); // As Unity does before it quits. Mono's shutdown can wait forever for a client that is still running.
    }
}
