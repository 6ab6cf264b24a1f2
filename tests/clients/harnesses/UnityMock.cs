// A mock of the Unity API: the signatures that the package uses, so that its engine layer can be compiled.
// Only local transforms, blend shape weights, component lookup and clip sampling have behaviour.
using System;
using System.Collections.Generic;
using System.Linq;

namespace UnityEngine
{
    public struct Vector3
    {
        public float x, y, z;
        public Vector3(float x, float y, float z) { this.x = x; this.y = y; this.z = z; }
        public static Vector3 zero => new Vector3();
        public static Vector3 operator +(Vector3 a, Vector3 b) => throw new NotSupportedException();
        public static Vector3 operator *(Vector3 a, float d) => throw new NotSupportedException();
        public static Vector3 operator /(Vector3 a, float d) => throw new NotSupportedException();
    }

    public struct Quaternion
    {
        public float x, y, z, w;
        public Quaternion(float x, float y, float z, float w) { this.x = x; this.y = y; this.z = z; this.w = w; }
        public static Quaternion identity => new Quaternion(0, 0, 0, 1);
    }

    public struct Matrix4x4
    {
        public static Matrix4x4 identity { get; }
        public Quaternion rotation { get; }
        public Matrix4x4 inverse => throw new NotSupportedException();
        public float determinant { get; }
        public static Matrix4x4 TRS(Vector3 pos, Quaternion q, Vector3 s) => throw new NotSupportedException();
        public static Matrix4x4 operator *(Matrix4x4 lhs, Matrix4x4 rhs) => throw new NotSupportedException();
        public Vector3 MultiplyPoint3x4(Vector3 point) => throw new NotSupportedException();
        public Vector3 MultiplyVector(Vector3 vector) => throw new NotSupportedException();
    }

    public struct BoneWeight
    {
        public int boneIndex0 { get; set; }
        public int boneIndex1 { get; set; }
        public int boneIndex2 { get; set; }
        public int boneIndex3 { get; set; }
        public float weight0 { get; set; }
        public float weight1 { get; set; }
        public float weight2 { get; set; }
        public float weight3 { get; set; }
    }

    public class Object
    {
        public string name { get; set; }
    }

    public sealed class GameObject : Object
    {
        public T AddComponent<T>() where T : Component => throw new NotSupportedException();
    }

    public class Component : Object
    {
        /// <summary>Not in Unity: every component of the scene's one character.</summary>
        public static readonly List<Component> MockComponents = new List<Component>();

        public Transform transform => GetComponent<Transform>();
        public GameObject gameObject { get; }
        public T GetComponent<T>() => MockComponents.OfType<T>().FirstOrDefault();
        public bool TryGetComponent<T>(out T component) => (component = GetComponent<T>()) != null;
        public T[] GetComponentsInChildren<T>() => GetComponentsInChildren<T>(false);
        public T[] GetComponentsInChildren<T>(bool includeInactive) => MockComponents.OfType<T>().ToArray();
    }

    public class Behaviour : Component
    {
        public bool enabled { get; set; }
    }

    public class Transform : Component
    {
        public Vector3 position { get; set; }
        public Vector3 localPosition { get; set; }
        public Vector3 localScale { get; set; }
        public Quaternion localRotation { get; set; }
        public Transform parent { get; set; }
        public Matrix4x4 worldToLocalMatrix { get; }
        public Matrix4x4 localToWorldMatrix { get; }
        public bool IsChildOf(Transform parent) => throw new NotSupportedException();
        public Vector3 TransformPoint(Vector3 position) => position;
        public Vector3 InverseTransformPoint(Vector3 position) => position;
    }

    public sealed class Mesh : Object
    {
        public int vertexCount { get; }
        public int blendShapeCount => 1;
        public int[] triangles { get; set; }
        public Vector3[] vertices { get; set; }
        public Matrix4x4[] bindposes { get; set; }
        public BoneWeight[] boneWeights { get; set; }
        public string GetBlendShapeName(int shapeIndex) => throw new NotSupportedException();
        public int GetBlendShapeFrameCount(int shapeIndex) => throw new NotSupportedException();
        public float GetBlendShapeFrameWeight(int shapeIndex, int frameIndex) => throw new NotSupportedException();
        public void GetBlendShapeFrameVertices(int shapeIndex, int frameIndex, Vector3[] deltaVertices, Vector3[] deltaNormals, Vector3[] deltaTangents) { }
    }

    public sealed class MeshFilter : Component
    {
        public Mesh sharedMesh { get; set; }
    }

    public class SkinnedMeshRenderer : Renderer
    {
        readonly float[] weights = new float[1];

        public Mesh sharedMesh { get; set; }
        public Transform[] bones { get; set; }
        public float GetBlendShapeWeight(int index) => weights[index];
        public void SetBlendShapeWeight(int index, float value) => weights[index] = value;
    }

    public class Animator : Behaviour
    {
        public bool isHuman { get; }
        public Transform GetBoneTransform(HumanBodyBones humanBoneId) => throw new NotSupportedException();
    }

    public sealed class AnimationClip : Object
    {
        /// <summary>Not in Unity: applies the clip's curves.</summary>
        public Action MockApplyCurves;

        public float length { get; }
        public bool legacy { get; set; }
        public void SampleAnimation(GameObject go, float time) => MockApplyCurves();
    }

    public class TextAsset : Object
    {
        public TextAsset(string text) { this.text = text; }
        public string text { get; }
    }

    public class Debug
    {
        public static void LogError(object message, Object context) => Console.Error.WriteLine(message);
        public static void LogWarning(object message, Object context) => Console.Error.WriteLine(message);
    }

    public class Application
    {
        public static bool isPlaying { get; }
    }

    public class GUILayout
    {
        public static bool Button(string text, params GUILayoutOption[] options) => false;
        public static void Label(string text, params GUILayoutOption[] options) { }
    }

    public class GUIUtility
    {
        public static void ExitGUI() { }
    }

    public enum HumanBodyBones { Hips = 0, Jaw = 23, LastBone = 55 }
    public class MonoBehaviour : Behaviour { }
    public class ScriptableObject : Object { }
    public class Renderer : Component { }
    public sealed class GUILayoutOption { }
    public sealed class DisallowMultipleComponent : Attribute { }
    public sealed class HideInInspector : Attribute { }
    public sealed class AddComponentMenu : Attribute { public AddComponentMenu(string menuName) { } }
    public sealed class RequireComponent : Attribute { public RequireComponent(Type requiredComponent) { } }
    public class TooltipAttribute : Attribute { public TooltipAttribute(string tooltip) { } }
}

namespace UnityEngine.Events
{
    public delegate void UnityAction<T0>(T0 arg0);
    public delegate void UnityAction<T0, T1>(T0 arg0, T1 arg1);

    public class UnityEvent<T0>
    {
        public void AddListener(UnityAction<T0> call) { }
        public void Invoke(T0 arg0) { }
    }

    public class UnityEvent<T0, T1>
    {
        public void AddListener(UnityAction<T0, T1> call) { }
        public void Invoke(T0 arg0, T1 arg1) { }
    }
}

namespace UnityEditor
{
    public class Editor : UnityEngine.ScriptableObject
    {
        public UnityEngine.Object target { get; set; }
        public bool DrawDefaultInspector() => false;
        public virtual bool RequiresConstantRepaint() => false;
        public virtual void OnInspectorGUI() { }
    }

    public sealed class AssetDatabase
    {
        public static void Refresh() { }
        public static void ImportAsset(string path) { }
        public static string GenerateUniqueAssetPath(string path) => path;
        public static T LoadAssetAtPath<T>(string assetPath) where T : UnityEngine.Object => null;
    }

    public enum MessageType { None = 0, Warning = 2 }
    public class CustomEditor : Attribute { public CustomEditor(Type inspectedType) { } }
    public sealed class EditorGUILayout { public static void HelpBox(string message, MessageType type) { } }
    public class Undo { public static void RecordObject(UnityEngine.Object objectToUndo, string name) { } }
    public sealed class PrefabUtility { public static void RecordPrefabInstancePropertyModifications(UnityEngine.Object targetObject) { } }
}
