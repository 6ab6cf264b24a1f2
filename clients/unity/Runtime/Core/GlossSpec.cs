using System;
using Newtonsoft.Json.Linq;

namespace Signcast.Core
{
    /// <summary>A place in signing space. Left and Right are the signer's own.</summary>
    public enum SignPlace { None, Left, Right, Offset }

    /// <summary>A displacement in metres, along the signer's own directions.</summary>
    [Serializable]
    public struct SignOffset
    {
        public float right, up, forward;
    }

    /// <summary>A sign with its own controls, or a pause if <c>gloss</c> is empty. The server validates the values.</summary>
    [Serializable]
    public sealed class GlossSpec
    {
        /// <summary>A name in the lexicon, or <c>fs-WORD</c> to fingerspell.</summary>
        public string gloss = "";
        /// <summary>A multiplier of the sign's rate, from 0.1 to 4.</summary>
        public float speed = 1;
        /// <summary>Seconds to hold the sign's end.</summary>
        public float hold;
        /// <summary>The total number of times that the sign plays.</summary>
        public int repeat = 1;
        public SignPlace place;
        /// <summary>Used if <c>place</c> is <c>Offset</c>.</summary>
        public SignOffset offset;
        /// <summary>Oculus viseme names, spread evenly over the sign.</summary>
        public string[] visemes = new string[0];
        /// <summary>The seconds of a pause. Requires an empty <c>gloss</c>.</summary>
        public float pause;

        /// <summary>Returns <paramref name="gloss"/> with default controls.</summary>
        public static implicit operator GlossSpec(string gloss) => new GlossSpec { gloss = gloss };

        /// <summary>Returns this item of a request's <c>glosses</c>, without the fields that have their default.</summary>
        internal JObject ToJson()
        {
            var json = new JObject();
            if (!string.IsNullOrEmpty(gloss)) json["gloss"] = gloss;
            if (string.IsNullOrEmpty(gloss) || pause != 0) json["pause"] = Json.RoundValue(pause);
            // The Inspector may fill a new array element with zeros, so 0 selects the default too.
            if (speed != 0 && speed != 1) json["speed"] = Json.RoundValue(speed);
            if (repeat != 0 && repeat != 1) json["repeat"] = repeat;
            if (hold != 0) json["hold"] = Json.RoundValue(hold);
            if (place == SignPlace.Offset) json["place"] = Json.ToArray(Axes.Flip(new System.Numerics.Vector3(offset.right, offset.up, offset.forward)));
            else if (place != SignPlace.None) json["place"] = Json.ToChoice(place);
            if (visemes?.Length > 0) json["visemes"] = new JArray(visemes);
            return json;
        }
    }
}
