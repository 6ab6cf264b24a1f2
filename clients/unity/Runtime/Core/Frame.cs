using System;
using System.Numerics;

namespace Signcast.Core
{
    /// <summary>A stream state, in the order of its wire values, or a connection state (<c>Connecting</c>, <c>Refused</c>).</summary>
    public enum State { Waiting, Live, Stalled, Resting, Resuming, Connecting, Refused }

    /// <summary>A pose in Unity's axes. It is overwritten in place, and allocates only when the joint or weight count changes.</summary>
    public sealed class Frame
    {
        const int FrameKind = 2, HeaderBytes = 20;

        public State State;
        /// <summary>Seconds on the source's clock.</summary>
        public double Time;
        public float LatencyMs;
        /// <summary>The position of the hips, in the character's space.</summary>
        public Vector3 Root;
        public Quaternion[] Rotations = new Quaternion[0];
        public float[] Face = new float[0];

        /// <summary>
        /// Decodes the first <paramref name="length"/> bytes of <paramref name="data"/>. Returns false, leaving this
        /// frame unchanged, if they are not a valid frame.
        /// </summary>
        public bool Decode(byte[] data, int length)
        {
            if (length < HeaderBytes || data[0] != FrameKind || data[1] > (int)State.Resuming) return false;
            int jointCount = BitConverter.ToUInt16(data, 2), weightCount = BitConverter.ToUInt16(data, 4);
            if (length != HeaderBytes + 4 * (3 + 4 * jointCount + weightCount)) return false;
            Resize(jointCount, weightCount);
            State = (State)data[1];
            Time = BitConverter.ToDouble(data, 8);
            LatencyMs = BitConverter.ToSingle(data, 16);
            Root = Axes.Flip(ReadVector(data, 0));
            for (int joint = 0; joint < jointCount; joint++)
                Rotations[joint] = Axes.Flip(new Quaternion(ReadVector(data, 3 + 4 * joint), ReadFloat(data, 6 + 4 * joint)));
            for (int weightIndex = 0; weightIndex < weightCount; weightIndex++) Face[weightIndex] = ReadFloat(data, 3 + 4 * jointCount + weightIndex);
            return true;
        }

        /// <summary>
        /// Sets this frame to the interpolation from <paramref name="start"/> (<paramref name="fraction"/> 0) to
        /// <paramref name="end"/> (1).
        /// </summary>
        public void Interpolate(Frame start, Frame end, float fraction)
        {
            if (start.Rotations.Length != end.Rotations.Length || start.Face.Length != end.Face.Length) start = end;
            Resize(end.Rotations.Length, end.Face.Length);
            State = end.State;
            LatencyMs = end.LatencyMs;
            Time = start.Time + (end.Time - start.Time) * fraction;
            Root = Vector3.Lerp(start.Root, end.Root, fraction);
            for (int i = 0; i < Rotations.Length; i++) Rotations[i] = Quaternion.Lerp(start.Rotations[i], end.Rotations[i], fraction);
            for (int i = 0; i < Face.Length; i++) Face[i] = start.Face[i] + (end.Face[i] - start.Face[i]) * fraction;
        }

        void Resize(int jointCount, int weightCount)
        {
            Array.Resize(ref Rotations, jointCount);
            Array.Resize(ref Face, weightCount);
        }

        static float ReadFloat(byte[] data, int index) => BitConverter.ToSingle(data, HeaderBytes + 4 * index);

        static Vector3 ReadVector(byte[] data, int index) => new Vector3(ReadFloat(data, index), ReadFloat(data, index + 1), ReadFloat(data, index + 2));
    }
}
