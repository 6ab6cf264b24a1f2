using System;
using System.Collections.Generic;
using System.Linq;
using System.Numerics;
using Newtonsoft.Json;
using Newtonsoft.Json.Linq;

namespace Signcast.Core
{
    /// <summary>Builds a character's declaration. Inputs are in the rest pose, in the character's space and Unity's axes.</summary>
    public sealed class Body
    {
        const int MaxVertices = 50000, MaxFaceNames = 256;
        // Grid cell sizes, as fractions of the body size. The smallest only welds seams.
        const float WeldCellFraction = 1e-5f, MinDecimationCellFraction = 1e-3f;

        struct Vertex
        {
            public Vector3 Position;
            public int[] Joints;
            public float[] Weights;
        }

        readonly JArray skeleton = new JArray();
        readonly List<Vector3> positions = new List<Vector3>();
        readonly List<Quaternion> rotations = new List<Quaternion>();
        readonly List<Vertex> vertices = new List<Vertex>();
        readonly List<int[]> triangles = new List<int[]>();

        public readonly List<string> FaceNames = new List<string>();
        public readonly FaceMesh FaceMesh = new FaceMesh();

        /// <summary>
        /// Appends a joint. <paramref name="parent"/> is the index of an earlier joint, or -1 for the root.
        /// <paramref name="bone"/> is its VRM 1.0 name, or null for automatic matching by the server.
        /// </summary>
        public void AddJoint(string name, int parent, Vector3 position, Quaternion rotation, string bone)
        {
            positions.Add(Axes.Flip(position));
            rotations.Add(Axes.Flip(rotation));
            var rootToParent = parent < 0 ? Quaternion.Identity : Quaternion.Inverse(rotations[parent]);
            skeleton.Add(new JObject
            {
                ["name"] = name,
                ["parent"] = parent,
                ["offset"] = Json.ToArray(Vector3.Transform(positions.Last() - (parent < 0 ? Vector3.Zero : positions[parent]), rootToParent)),
                ["rotation"] = Json.ToArray(rootToParent * rotations.Last()),
                ["bone"] = bone,
            });
        }

        /// <summary>
        /// Appends a vertex with its four largest <paramref name="weights"/> and their <paramref name="joints"/>, and
        /// returns its index.
        /// </summary>
        public int AddVertex(Vector3 position, int[] joints, float[] weights)
        {
            var strongestSlots = Enumerable.Range(0, joints.Length).OrderByDescending(i => weights[i]).Where((i, rank) => rank == 0 || weights[i] > 0).Take(4).ToArray();
            vertices.Add(new Vertex
            {
                Position = Axes.Flip(position),
                Joints = strongestSlots.Select(i => joints[i]).ToArray(),
                Weights = strongestSlots.Select(i => weights[i]).ToArray(),
            });
            return vertices.Count - 1;
        }

        /// <summary>Appends a triangle of vertex indices in Unity's winding order: clockwise from outside.</summary>
        public void AddTriangle(int a, int b, int c) => triangles.Add(new[] { a, c, b });

        /// <summary>Returns the <c>skeleton</c>, <c>skin</c>, <c>face</c> and <c>face_mesh</c> fields of a receiver hello, as a JSON object.</summary>
        public string ToJson()
        {
            var faceNames = FaceNames.Distinct().Take(MaxFaceNames).ToArray();
            var declaration = new JObject { ["skeleton"] = skeleton, ["face"] = new JArray(faceNames) };
            var faceMesh = FaceMesh.ToJson(faceNames, vertex => vertices[vertex].Position);
            if (faceMesh != null) declaration["face_mesh"] = faceMesh;
            if (triangles.Count > 0) declaration["skin"] = DecimateSkin();
            return declaration.ToString(Formatting.None);
        }

        /// <summary>Decimates by vertex clustering, on the finest grid that leaves at most <c>MaxVertices</c>.</summary>
        JObject DecimateSkin()
        {
            float bodySize = vertices.Max(vertex => vertex.Position.Length());
            for (float cellFraction = WeldCellFraction; ; cellFraction = Math.Max(cellFraction * 1.3f, MinDecimationCellFraction))
            {
                var indexByCell = new Dictionary<Vector3, int>();
                var retainedVertices = new List<Vertex>();
                var remappedIndices = vertices.Select(vertex =>
                {
                    var gridPosition = vertex.Position / (cellFraction * bodySize);
                    var key = new Vector3((int)Math.Floor(gridPosition.X), (int)Math.Floor(gridPosition.Y), (int)Math.Floor(gridPosition.Z));
                    if (indexByCell.ContainsKey(key)) return indexByCell[key];
                    retainedVertices.Add(vertex);
                    return indexByCell[key] = retainedVertices.Count - 1;
                }).ToArray();
                if (retainedVertices.Count > MaxVertices) continue;
                var seenTriangles = new HashSet<string>();
                var validTriangles = triangles.Select(corners => corners.Select(corner => remappedIndices[corner]).ToArray())
                    .Where(corners => corners.Distinct().Count() == 3 && seenTriangles.Add(string.Join(",", corners.OrderBy(corner => corner))));
                return new JObject
                {
                    ["vertices"] = new JArray(retainedVertices.Select(vertex => Json.ToArray(vertex.Position))),
                    ["triangles"] = new JArray(validTriangles.Select(corners => new JArray(corners))),
                    ["joints"] = new JArray(retainedVertices.Select(vertex => new JArray(vertex.Joints))),
                    ["weights"] = new JArray(retainedVertices.Select(vertex => new JArray(vertex.Weights.Select(weight => Math.Round(weight, 3))))),
                };
            }
        }
    }
}
