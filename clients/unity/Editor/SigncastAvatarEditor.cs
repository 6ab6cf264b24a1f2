using System;
using System.IO;
using UnityEditor;
using UnityEngine;

namespace Signcast.Editor
{
    /// <summary>The component's Inspector: the Bake button, and the state and latency in play mode.</summary>
    [CustomEditor(typeof(SigncastAvatar))]
    sealed class SigncastAvatarEditor : UnityEditor.Editor
    {
        const string OutputDirectory = "Assets/Signcast";

        public override bool RequiresConstantRepaint() => Application.isPlaying;

        public override void OnInspectorGUI()
        {
            var avatar = (SigncastAvatar)target;
            if (Application.isPlaying) EditorGUILayout.HelpBox($"{avatar.State}, {avatar.LatencyMs:0} ms", MessageType.None);
            else if (avatar.bakedBody == null) EditorGUILayout.HelpBox("Press Bake, so that the server can retarget to this character.", MessageType.Warning);
            if (!Application.isPlaying && GUILayout.Button("Bake"))
            {
                Bake(avatar);
                GUIUtility.ExitGUI(); // An asset import can rebuild the Inspector during layout.
            }
            DrawDefaultInspector();
        }

        static void Bake(SigncastAvatar avatar)
        {
            Baker baker;
            try
            {
                baker = new Baker(avatar.transform);
            }
            catch (InvalidOperationException error)
            {
                Debug.LogError($"Signcast cannot bake {avatar.name}: {error.Message}", avatar);
                return;
            }
            // Always create a new file: a duplicate of this character may still reference the previous file.
            Directory.CreateDirectory(OutputDirectory);
            AssetDatabase.Refresh();
            string path = AssetDatabase.GenerateUniqueAssetPath($"{OutputDirectory}/{string.Join("_", avatar.name.Split(Path.GetInvalidFileNameChars()))}.json");
            File.WriteAllText(path, baker.ToJson());
            AssetDatabase.ImportAsset(path);
            Undo.RecordObject(avatar, "Bake for Signcast");
            avatar.bakedBody = AssetDatabase.LoadAssetAtPath<TextAsset>(path);
            avatar.joints = baker.Joints;
            PrefabUtility.RecordPrefabInstancePropertyModifications(avatar);
        }
    }
}
