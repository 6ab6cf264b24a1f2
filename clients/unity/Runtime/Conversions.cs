using UnityEngine;
using Numerics = System.Numerics;

namespace Signcast
{
    /// <summary>Converts between UnityEngine and System.Numerics types. Both use Unity's axes.</summary>
    public static class Conversions
    {
        public static Numerics.Vector3 ToCore(this Vector3 v) => new Numerics.Vector3(v.x, v.y, v.z);

        public static Numerics.Quaternion ToCore(this Quaternion q) => new Numerics.Quaternion(q.x, q.y, q.z, q.w);

        public static Vector3 ToUnity(this Numerics.Vector3 v) => new Vector3(v.X, v.Y, v.Z);

        public static Quaternion ToUnity(this Numerics.Quaternion q) => new Quaternion(q.X, q.Y, q.Z, q.W);
    }
}
