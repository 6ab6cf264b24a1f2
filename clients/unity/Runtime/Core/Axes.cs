using System.Numerics;

namespace Signcast.Core
{
    /// <summary>
    /// Converts between Unity's left-handed axes and the protocol's right-handed axes, in either direction, by
    /// mirroring X.
    /// </summary>
    static class Axes
    {
        public static Vector3 Flip(Vector3 v) => new Vector3(-v.X, v.Y, v.Z);

        public static Quaternion Flip(Quaternion q) => new Quaternion(q.X, -q.Y, -q.Z, q.W);
    }
}
