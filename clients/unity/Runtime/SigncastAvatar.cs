using System;
using System.Collections.Generic;
using System.Linq;
using Signcast.Core;
using UnityEngine;
using UnityEngine.Events;

namespace Signcast
{
    /// <summary>Animates the character that it is attached to. It applies poses in LateUpdate, and so overrides an Animator.</summary>
    [DisallowMultipleComponent, AddComponentMenu("Signcast/Signcast Avatar")]
    public sealed class SigncastAvatar : MonoBehaviour
    {
        public string url = "ws://127.0.0.1:8765/streams/default";
        [Tooltip("Saved with the scene. If empty, the SIGNCAST_TOKEN environment variable is used.")]
        public string token = "";
        [Tooltip("If disabled, the position of the hips is not updated.")]
        public bool moveHips = true;
        [Tooltip("Requests idle motion whenever nothing plays.")]
        public bool idle = true;
        [Tooltip("Keeps a live source in place and facing forward.")]
        public bool anchor;
        [Tooltip("Written by Bake.")]
        public TextAsset bakedBody;
        /// <summary>In baked order. Index 0 is this object's transform, which is never animated.</summary>
        [HideInInspector] public Transform[] joints = new Transform[0];

        public UnityEvent<string> onGloss = new UnityEvent<string>();
        [Tooltip("The text is empty when the caption ends.")]
        public UnityEvent<string> onCaption = new UnityEvent<string>();
        [Tooltip("The utterance id and its outcome: finished, cancelled, refused, full or lost.")]
        public UnityEvent<string, string> onEnded = new UnityEvent<string, string>();

        readonly Frame pose = new Frame();
        readonly List<BlendShapeBinding> blendShapeBindings = new List<BlendShapeBinding>();
        string[] faceNames;
        PoseSnapshot initialPose;

        struct BlendShapeBinding
        {
            public SkinnedMeshRenderer Renderer;
            public int ShapeIndex, WeightIndex;
            public float MaxWeight;
        }

        /// <summary>Null while the component is disabled.</summary>
        public Client Client { get; private set; }
        public State State => Client?.State ?? State.Connecting;
        public double LatencyMs => Client?.LatencyMs ?? 0;

        Client RequiredClient => Client ?? throw new InvalidOperationException($"Signcast: {name} is disabled or failed to start.");

        /// <summary>Returns the name that a hello declares for each blend shape of <paramref name="mesh"/>.</summary>
        public static string[] GetFaceNames(Mesh mesh) => BlendShapeNames.RemoveDeformerPrefix(Enumerable.Range(0, mesh.blendShapeCount).Select(mesh.GetBlendShapeName).ToArray());

        /// <summary>Queues <paramref name="glosses"/> from the server's lexicon, and returns the utterance id.</summary>
        public string Play(IEnumerable<string> glosses, string caption = null, bool interrupt = false, IEnumerable<GrammarSpan> spans = null) => RequiredClient.Play(glosses, caption, interrupt, spans);

        /// <summary>Queues <paramref name="glosses"/> with their controls and <paramref name="spans"/>, and returns the utterance id.</summary>
        public string Play(IEnumerable<GlossSpec> glosses, string caption = null, bool interrupt = false, IEnumerable<GrammarSpan> spans = null) => RequiredClient.Play(glosses, caption, interrupt, spans);

        /// <summary>Queues <paramref name="animation"/>, a clip for this character, and returns the utterance id.</summary>
        public string Play(AnimationClip animation, string caption = null, bool interrupt = false)
        {
            int hipsIndex = RequiredClient.Hips;
            // Without an Animator, a built player samples only legacy clips.
            if (!animation.legacy && !TryGetComponent(out Animator _)) gameObject.AddComponent<Animator>();
            // Sampling writes every transform and blend shape that the clip animates, and leaves the others as they are.
            var displayedPose = new PoseSnapshot(GetComponentsInChildren<Transform>(true), GetSkinnedMeshes());
            initialPose.Restore();
            var clip = new Clip();
            for (int frame = 0; frame <= animation.length * Clip.Fps + 1e-3f; frame++)
            {
                animation.SampleAnimation(gameObject, frame / (float)Clip.Fps);
                clip.AddFrame(
                    joints.Select(joint => (joint == transform ? Quaternion.identity : joint.localRotation).ToCore()),
                    hipsIndex < 0 ? (System.Numerics.Vector3?)null : transform.InverseTransformPoint(joints[hipsIndex].position).ToCore());
            }
            displayedPose.Restore();
            return RequiredClient.Play(clip, caption, interrupt);
        }

        /// <summary>Queues whitespace-separated <paramref name="glosses"/>. Suitable for a button's On Click event.</summary>
        public void Sign(string glosses) => Play(glosses.Split((char[])null, StringSplitOptions.RemoveEmptyEntries));

        /// <summary>Cancels the unsent, queued and playing utterances.</summary>
        public void Cancel() => Client?.Cancel();

        /// <summary>Sets the playback speed multiplier to <paramref name="speed"/>, from 0.1 to 4.</summary>
        public void SetSpeed(float speed) => RequiredClient.SetSpeed(speed);

        /// <summary>
        /// Fades to the server's <paramref name="style"/> (empty for no style), at <paramref name="strength"/> from 0
        /// to 1.
        /// </summary>
        public void SetStyle(string style, float strength = 1) => RequiredClient.SetStyle(style, strength);

        void OnEnable()
        {
            if (bakedBody == null || joints.Length == 0 || joints.Any(joint => joint == null))
            {
                Debug.LogError("Signcast: bakedBody or joints is missing. Press Bake on this component, and again whenever the character changes.", this);
                enabled = false;
                return;
            }
            initialPose = initialPose ?? new PoseSnapshot(joints.Skip(1));
            Client = new Client(url, string.IsNullOrEmpty(token) ? Environment.GetEnvironmentVariable("SIGNCAST_TOKEN") : token, bakedBody.text, idle, anchor);
            Client.Error += message => Debug.LogWarning("Signcast: " + message, this);
            Client.Marker += (kind, text) => (kind == "gloss" ? onGloss : kind == "caption" ? onCaption : null)?.Invoke(text);
            Client.Utterance += (kind, id, message) =>
            {
                if (message != "") Debug.LogWarning("Signcast: " + message, this);
                if (kind != "queued" && kind != "started") onEnded.Invoke(id, kind);
            };
        }

        void OnDisable()
        {
            Client?.Dispose();
            Client = null;
        }

        void LateUpdate()
        {
            var client = Client; // a listener may disable the component
            if (client == null || !client.Update(pose) || pose.Rotations.Length != joints.Length) return;
            for (int joint = 1; joint < joints.Length; joint++) joints[joint].localRotation = pose.Rotations[joint].ToUnity();
            if (moveHips && client.Hips > 0) joints[client.Hips].position = transform.TransformPoint(pose.Root.ToUnity());
            if (faceNames != client.FaceNames) BindBlendShapes(client.FaceNames);
            foreach (var binding in blendShapeBindings)
                if (binding.WeightIndex < pose.Face.Length) binding.Renderer.SetBlendShapeWeight(binding.ShapeIndex, pose.Face[binding.WeightIndex] * binding.MaxWeight);
        }

        SkinnedMeshRenderer[] GetSkinnedMeshes() => GetComponentsInChildren<SkinnedMeshRenderer>(true).Where(skin => skin.sharedMesh != null).ToArray();

        void BindBlendShapes(string[] names)
        {
            foreach (var binding in blendShapeBindings) binding.Renderer.SetBlendShapeWeight(binding.ShapeIndex, 0);
            blendShapeBindings.Clear();
            faceNames = names;
            foreach (var renderer in GetSkinnedMeshes())
            {
                var mesh = renderer.sharedMesh;
                var shapeNames = GetFaceNames(mesh);
                for (int index = 0; index < shapeNames.Length; index++)
                {
                    int weightIndex = BlendShapeNames.FindWeightIndex(names, shapeNames[index]);
                    if (weightIndex < 0) continue;
                    // The maximum blend shape weight is 100 or 1, depending on the importer.
                    float maxWeight = mesh.GetBlendShapeFrameWeight(index, mesh.GetBlendShapeFrameCount(index) - 1);
                    blendShapeBindings.Add(new BlendShapeBinding { Renderer = renderer, ShapeIndex = index, WeightIndex = weightIndex, MaxWeight = maxWeight });
                }
            }
        }
    }
}
