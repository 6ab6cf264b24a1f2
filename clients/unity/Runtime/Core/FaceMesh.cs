using System;
using System.Collections.Generic;
using System.Linq;
using System.Numerics;
using Newtonsoft.Json.Linq;

namespace Signcast.Core
{
    /// <summary>The displacements of a character's blend shapes, from which the server identifies shapes of unknown names.</summary>
    public sealed class FaceMesh
    {
        const double MaxVertices = 4000, MaxDeltas = 60000; // About 2 MB of JSON.
        const float NoiseFraction = 0.02f; // Of a shape's largest displacement.

        readonly Dictionary<string, Dictionary<int, Vector3>> deltasByName = new Dictionary<string, Dictionary<int, Vector3>>();

        /// <summary>
        /// Records that the shape <paramref name="name"/> moves <paramref name="vertex"/>, an index from
        /// <see cref="Body.AddVertex"/>, by <paramref name="delta"/> in the character's space.
        /// </summary>
        public void AddDelta(string name, int vertex, Vector3 delta)
        {
            if (delta == Vector3.Zero) return;
            if (!deltasByName.ContainsKey(name)) deltasByName[name] = new Dictionary<int, Vector3>();
            deltasByName[name][vertex] = Axes.Flip(delta);
        }

        /// <summary>Returns a hello's subsampled <c>face_mesh</c> for the shapes <paramref name="names"/>, or null if none moves.</summary>
        internal JObject ToJson(IEnumerable<string> names, Func<int, Vector3> getPosition)
        {
            var shapes = names.Where(deltasByName.ContainsKey).ToDictionary(name => name, name =>
            {
                float threshold = NoiseFraction * deltasByName[name].Values.Max(delta => delta.Length());
                return deltasByName[name].Where(row => row.Value.Length() > threshold).ToArray();
            });
            var movedVertices = shapes.Values.SelectMany(rows => rows.Select(row => row.Key)).ToArray();
            if (movedVertices.Length == 0) return null;
            var uniqueVertices = movedVertices.Distinct().ToArray();
            double fraction = Math.Min(MaxVertices / uniqueVertices.Length, MaxDeltas / movedVertices.Length);
            // The golden ratio's multiples are evenly spread, and do not alias with the rows of a regular mesh.
            var sampledVertices = uniqueVertices.Where((vertex, order) => order * 0.6180339887 % 1 < fraction).ToArray();
            var newIndices = Enumerable.Range(0, sampledVertices.Length).ToDictionary(index => sampledVertices[index]);
            var shapesJson = new JObject();
            foreach (var shape in shapes)
            {
                var rows = shape.Value.Where(row => newIndices.ContainsKey(row.Key)).ToArray();
                shapesJson[shape.Key] = new JObject
                {
                    ["indices"] = new JArray(rows.Select(row => newIndices[row.Key])),
                    ["deltas"] = new JArray(rows.Select(row => Json.ToArray(row.Value))),
                };
            }
            return new JObject { ["vertices"] = new JArray(sampledVertices.Select(vertex => Json.ToArray(getPosition(vertex)))), ["shapes"] = shapesJson };
        }
    }
}
