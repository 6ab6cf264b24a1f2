using System;
using System.IO;
using System.Numerics;
using System.Text;
using Newtonsoft.Json;
using Newtonsoft.Json.Linq;

namespace Signcast.Core
{
    /// <summary>JSON encoding and decoding of protocol messages.</summary>
    static class Json
    {
        public static JArray ToArray(Vector3 v) => new JArray(RoundValue(v.X), RoundValue(v.Y), RoundValue(v.Z));

        public static JArray ToArray(Quaternion q) => new JArray(RoundValue(q.X), RoundValue(q.Y), RoundValue(q.Z), RoundValue(q.W));

        public static byte[] Encode(JObject message) => Encoding.UTF8.GetBytes(message.ToString(Formatting.None));

        /// <summary>
        /// Parses the first <paramref name="length"/> bytes of <paramref name="data"/>. Date parsing is disabled, since
        /// it would alter a caption that resembles a date.
        /// </summary>
        public static JObject Decode(byte[] data, int length) => JObject.Load(
            new JsonTextReader(new StringReader(Encoding.UTF8.GetString(data, 0, length))) { DateParseHandling = DateParseHandling.None });

        /// <summary>Returns the wire name of <paramref name="choice"/>, which is its name in lower case.</summary>
        public static string ToChoice(Enum choice) => choice.ToString().ToLowerInvariant();

        public static double RoundValue(float value) => Math.Round(value, 6);
    }
}
