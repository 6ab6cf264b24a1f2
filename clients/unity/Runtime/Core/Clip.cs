using System.Collections.Generic;
using System.Linq;
using System.Numerics;
using Newtonsoft.Json.Linq;

namespace Signcast.Core
{
    /// <summary>An animation of the character's declared joints, in Unity's axes, sampled at <c>Fps</c>.</summary>
    public sealed class Clip
    {
        public const int Fps = 60;

        internal readonly JArray Frames = new JArray();

        /// <summary>
        /// Appends a frame with one of <paramref name="localRotations"/> per joint. <paramref name="root"/> is the
        /// position of the hips, or null to stand at the origin.
        /// </summary>
        public void AddFrame(IEnumerable<Quaternion> localRotations, Vector3? root) => Frames.Add(new JObject
        {
            ["time"] = Frames.Count / (double)Fps,
            ["rotations"] = new JArray(localRotations.Select(rotation => Json.ToArray(Axes.Flip(rotation)))),
            ["root"] = root.HasValue ? Json.ToArray(Axes.Flip(root.Value)) : null,
        });
    }
}
