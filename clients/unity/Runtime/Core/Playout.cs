using System;
using System.Linq;

namespace Signcast.Core
{
    /// <summary>
    /// A playout buffer that removes jitter and interpolates at any display rate. Times are in seconds on the caller's
    /// clock.
    /// </summary>
    public sealed class Playout
    {
        const int MaxFrames = 16;
        const double OffsetSmoothingFactor = 0.05, ClockJumpSeconds = 0.25;

        readonly Frame[] frames = Enumerable.Range(0, MaxFrames).Select(_ => new Frame()).ToArray();
        readonly double[] dueTimes = new double[MaxFrames];
        long addedCount;
        double clockOffset = double.PositiveInfinity;

        /// <summary>Discards the buffered frames.</summary>
        public void Clear() => addedCount = 0;

        /// <summary>
        /// Copies <paramref name="frame"/>, which arrived at <paramref name="now"/>, and returns its due time: the
        /// estimated arrival time without jitter.
        /// </summary>
        public double Add(Frame frame, double now)
        {
            double transitTime = now - frame.Time, drift = transitTime - clockOffset;
            clockOffset = Math.Abs(drift) < ClockJumpSeconds ? clockOffset + drift * OffsetSmoothingFactor : transitTime;
            double dueTime = Math.Max(frame.Time + clockOffset, addedCount > 0 ? dueTimes[(addedCount - 1) % MaxFrames] : double.NegativeInfinity);
            frames[addedCount % MaxFrames].Interpolate(frame, frame, 0);
            return dueTimes[addedCount++ % MaxFrames] = dueTime;
        }

        /// <summary>
        /// Writes the frame interpolated at <paramref name="timestamp"/> into <paramref name="result"/>. Returns false
        /// if the buffer is empty.
        /// </summary>
        public bool Sample(double timestamp, Frame result)
        {
            if (addedCount == 0) return false;
            long oldestIndex = Math.Max(addedCount - MaxFrames, 0), nextIndex = oldestIndex;
            while (nextIndex < addedCount && dueTimes[nextIndex % MaxFrames] <= timestamp) nextIndex++;
            long start = Math.Max(nextIndex - 1, oldestIndex) % MaxFrames, end = Math.Min(nextIndex, addedCount - 1) % MaxFrames;
            result.Interpolate(frames[start], frames[end], start == end ? 0 : (float)((timestamp - dueTimes[start]) / (dueTimes[end] - dueTimes[start])));
            return true;
        }
    }
}
