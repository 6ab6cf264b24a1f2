using System;
using System.Collections.Generic;
using System.Linq;
using Signcast.Core;
using UnityEngine;

namespace Signcast.Editor
{
    /// <summary>Reads a character's bind pose and meshes. Only the editor can read every mesh.</summary>
    sealed class Baker
    {
        readonly Transform root;
        readonly SkinnedMeshRenderer[] skins;
        readonly Dictionary<Transform, Matrix4x4> restMatrices = new Dictionary<Transform, Matrix4x4>();
        readonly Body body = new Body();

        public readonly Transform[] Joints;

        /// <summary>
        /// Reads the hierarchy under <paramref name="root"/>. Throws InvalidOperationException if it contains no usable
        /// bones.
        /// </summary>
        public Baker(Transform root)
        {
            this.root = root;
            skins = root.GetComponentsInChildren<SkinnedMeshRenderer>().Where(skin => skin.sharedMesh != null).ToArray();
            var bones = new HashSet<Transform>(skins.SelectMany(skin => skin.bones).Where(bone => bone != null));
            var boneNames = GetHumanoidBoneNames(root.GetComponent<Animator>());
            // Ignore the Animator's mapping if it refers to a control rig, whose bones deform no mesh.
            if (bones.Count > 0 && !boneNames.Keys.Any(bones.Contains)) boneNames.Clear();
            bones.UnionWith(boneNames.Keys);
            if (bones.Count == 0) throw new InvalidOperationException("the character has no skinned mesh with bones. Disable Optimize Game Objects in the model's Rig settings.");
            if (!bones.Any(bone => bone != root && bone.IsChildOf(root))) throw new InvalidOperationException("no bone is a descendant of this object. Attach the component to the character's root.");
            // The bones, their ancestors, and their children, which may mark fingertips.
            Joints = root.GetComponentsInChildren<Transform>(true)
                .Where(node => bones.Any(bone => bone.IsChildOf(node)) || (bones.Contains(node.parent) && node.GetComponent<Renderer>() == null))
                .ToArray();
            foreach (var joint in Joints)
            {
                restMatrices[joint] = joint == root ? Matrix4x4.identity : restMatrices[joint.parent] * Matrix4x4.TRS(joint.localPosition, GetBindRotation(joint), joint.localScale);
                boneNames.TryGetValue(joint, out string bone);
                body.AddJoint(joint.name, Array.IndexOf(Joints, joint.parent), restMatrices[joint].MultiplyPoint3x4(Vector3.zero).ToCore(), restMatrices[joint].rotation.ToCore(), bone);
            }
            foreach (var skin in skins)
            {
                if (skin.bones.Length > 0) AddSkinnedMesh(skin);
                else AddRigidMesh(skin.sharedMesh, skin.transform);
                body.FaceNames.AddRange(SigncastAvatar.GetFaceNames(skin.sharedMesh));
            }
            foreach (var filter in root.GetComponentsInChildren<MeshFilter>().Where(filter => filter.sharedMesh != null)) AddRigidMesh(filter.sharedMesh, filter.transform);
        }

        /// <summary>Returns the character's declaration; see <see cref="Body.ToJson"/>.</summary>
        public string ToJson() => body.ToJson();

        /// <summary>
        /// Returns the local bind rotation if a mesh binds both <paramref name="joint"/> and its parent, since the
        /// scene may be in any pose. Otherwise returns the current rotation.
        /// </summary>
        Quaternion GetBindRotation(Transform joint)
        {
            foreach (var skin in skins.OrderByDescending(skin => skin.bones.Length))
            {
                int boneIndex = Array.IndexOf(skin.bones, joint), parent = Array.IndexOf(skin.bones, joint.parent);
                if (boneIndex >= 0 && parent >= 0) return (skin.sharedMesh.bindposes[parent] * skin.sharedMesh.bindposes[boneIndex].inverse).rotation;
            }
            return joint.localRotation;
        }

        void AddSkinnedMesh(SkinnedMeshRenderer skin)
        {
            var bindPoses = skin.sharedMesh.bindposes;
            var joints = skin.bones.Select(bone => Math.Max(Array.IndexOf(Joints, bone), 0)).ToArray();
            var meshToRest = joints.Select((joint, slot) => restMatrices[Joints[joint]] * bindPoses[slot]).ToArray();
            var boneWeights = skin.sharedMesh.boneWeights;
            var vertices = skin.sharedMesh.vertices.Zip(boneWeights, (vertex, boneWeight) =>
            {
                int[] slots = { boneWeight.boneIndex0, boneWeight.boneIndex1, boneWeight.boneIndex2, boneWeight.boneIndex3 };
                float[] weights = { boneWeight.weight0, boneWeight.weight1, boneWeight.weight2, boneWeight.weight3 };
                var position = Vector3.zero;
                for (int i = 0; i < slots.Length; i++) position += meshToRest[slots[i]].MultiplyPoint3x4(vertex) * weights[i];
                return body.AddVertex((position / Math.Max(weights.Sum(), 1e-6f)).ToCore(), slots.Select(slot => joints[slot]).ToArray(), weights);
            }).ToArray();
            AddTriangles(skin.sharedMesh, vertices);
            AddBlendShapes(skin.sharedMesh, vertices, vertex => meshToRest[boneWeights[vertex].boneIndex0]);
        }

        void AddRigidMesh(Mesh mesh, Transform node)
        {
            var parentJoint = node;
            while (!restMatrices.ContainsKey(parentJoint)) parentJoint = parentJoint.parent;
            if (parentJoint == root) return;
            var meshToRest = restMatrices[parentJoint] * parentJoint.worldToLocalMatrix * node.localToWorldMatrix;
            int[] joint = { Array.IndexOf(Joints, parentJoint) };
            var vertices = mesh.vertices.Select(vertex => body.AddVertex(meshToRest.MultiplyPoint3x4(vertex).ToCore(), joint, new[] { 1f })).ToArray();
            AddTriangles(mesh, vertices, meshToRest.determinant < 0);
            AddBlendShapes(mesh, vertices, vertex => meshToRest);
        }

        void AddBlendShapes(Mesh mesh, int[] vertices, Func<int, Matrix4x4> getMeshToRest)
        {
            var deltas = new Vector3[mesh.vertexCount];
            var names = SigncastAvatar.GetFaceNames(mesh);
            for (int shapeIndex = 0; shapeIndex < names.Length; shapeIndex++)
            {
                mesh.GetBlendShapeFrameVertices(shapeIndex, mesh.GetBlendShapeFrameCount(shapeIndex) - 1, deltas, null, null);
                for (int vertex = 0; vertex < vertices.Length; vertex++) body.FaceMesh.AddDelta(names[shapeIndex], vertices[vertex], getMeshToRest(vertex).MultiplyVector(deltas[vertex]).ToCore());
            }
        }

        void AddTriangles(Mesh mesh, int[] vertices, bool isMirrored = false)
        {
            var corners = mesh.triangles;
            // A negative scale reverses the winding order.
            if (isMirrored) Array.Reverse(corners);
            for (int i = 0; vertices.Length > 0 && i + 2 < corners.Length; i += 3) body.AddTriangle(vertices[corners[i]], vertices[corners[i + 1]], vertices[corners[i + 2]]);
        }

        static Dictionary<Transform, string> GetHumanoidBoneNames(Animator animator)
        {
            var boneNames = new Dictionary<Transform, string>();
            for (var bone = HumanBodyBones.Hips; animator != null && animator.isHuman && bone < HumanBodyBones.LastBone; bone++)
            {
                // VRM 1.0 uses Unity's bone names, except that the thumb starts at the metacarpal.
                string name = bone.ToString().Replace("ThumbProximal", "ThumbMetacarpal").Replace("ThumbIntermediate", "ThumbProximal");
                var joint = animator.GetBoneTransform(bone);
                // Unity's automatic mapping often assigns a hair bone to the jaw.
                if (joint != null && bone != HumanBodyBones.Jaw) boneNames[joint] = char.ToLowerInvariant(name[0]) + name.Substring(1);
            }
            return boneNames;
        }
    }
}
