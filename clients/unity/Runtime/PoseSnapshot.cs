using System.Collections.Generic;
using System.Linq;
using UnityEngine;

namespace Signcast
{
    /// <summary>Saved local transforms and blend shape weights.</summary>
    sealed class PoseSnapshot
    {
        struct LocalTransform
        {
            public Vector3 Position, Scale;
            public Quaternion Rotation;
        }

        readonly Dictionary<Transform, LocalTransform> transforms;
        readonly Dictionary<SkinnedMeshRenderer, float[]> weights;

        /// <summary>Saves the current state of <paramref name="nodes"/> and <paramref name="skins"/>.</summary>
        public PoseSnapshot(IEnumerable<Transform> nodes, params SkinnedMeshRenderer[] skins)
        {
            transforms = nodes.ToDictionary(node => node, node => new LocalTransform { Position = node.localPosition, Rotation = node.localRotation, Scale = node.localScale });
            weights = skins.ToDictionary(skin => skin, skin => Enumerable.Range(0, skin.sharedMesh.blendShapeCount).Select(skin.GetBlendShapeWeight).ToArray());
        }

        /// <summary>Writes the saved state back.</summary>
        public void Restore()
        {
            foreach (var saved in transforms)
            {
                saved.Key.localPosition = saved.Value.Position;
                saved.Key.localRotation = saved.Value.Rotation;
                saved.Key.localScale = saved.Value.Scale;
            }
            foreach (var saved in weights)
                for (int index = 0; index < saved.Value.Length; index++) saved.Key.SetBlendShapeWeight(index, saved.Value[index]);
        }
    }
}
