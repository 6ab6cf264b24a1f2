using System;
using Newtonsoft.Json.Linq;

namespace Signcast.Core
{
    /// <summary>A repeated movement of the head.</summary>
    public enum HeadMovement { None, Shake, Nod }

    /// <summary>The direction in which the trunk shifts.</summary>
    public enum TrunkShift { None, Left, Right, Forward, Back }

    /// <summary>The direction of the gaze.</summary>
    public enum GazeDirection { None, Left, Right, Up, Down }

    /// <summary>Non-manual marking of the items with indices <c>start</c> to <c>end</c>, both inclusive.</summary>
    [Serializable]
    public sealed class GrammarSpan
    {
        public int start, end;
        /// <summary>From -1 (lowered) to 1 (raised).</summary>
        public float brows;
        public HeadMovement head;
        public TrunkShift trunk;
        public GazeDirection gaze;

        /// <summary>Returns this item of a request's <c>spans</c>, without the fields that have their default.</summary>
        internal JObject ToJson()
        {
            var json = new JObject { ["start"] = start, ["end"] = end };
            if (brows != 0) json["brows"] = Json.RoundValue(brows);
            if (head != HeadMovement.None) json["head"] = Json.ToChoice(head);
            if (trunk != TrunkShift.None) json["trunk"] = Json.ToChoice(trunk);
            if (gaze != GazeDirection.None) json["gaze"] = Json.ToChoice(gaze);
            return json;
        }
    }
}
