// Drives the C# core for test_cores.py: JSON lines in, JSON lines out, in Unity's axes.
using System;
using System.Collections.Concurrent;
using System.IO;
using System.Linq;
using System.Numerics;
using System.Threading;
using Newtonsoft.Json;
using Newtonsoft.Json.Linq;
using Signcast.Core;

static class Harness
{
    static readonly Frame pose = new Frame();
    static readonly Playout playout = new Playout();
    static Client client;

    static void Main()
    {
        var lines = new BlockingCollection<string>();
        var input = new StreamReader(Console.OpenStandardInput());
        new Thread(() =>
        {
            for (string line; (line = input.ReadLine()) != null;) lines.Add(line);
            lines.CompleteAdding();
        }).Start();
        while (!lines.IsCompleted)
        {
            string line;
            if (lines.TryTake(out line, 5)) ExecuteCommand(JObject.Load(new JsonTextReader(new StringReader(line)) { DateParseHandling = DateParseHandling.None }));
            client?.Update(pose);
        }
    }

    static void ExecuteCommand(JObject command)
    {
        switch ((string)command["action"])
        {
            case "decode":
                var data = command["bytes"].Select(value => (byte)value).ToArray();
                bool isValid = pose.Decode(data, data.Length);
                if (isValid && command["now"] != null) playout.Add(pose, (double)command["now"]);
                WritePose(isValid);
                break;
            case "sample": WritePose(playout.Sample((double)command["timestamp"], pose)); break;
            case "pose": WritePose(client.Update(pose)); break;
            case "connect": Connect(command); break;
            case "play":
                var spans = command["spans"]?.ToObject<GrammarSpan[]>();
                if (command["glosses"].All(item => item is JValue)) client.Play(command["glosses"].ToObject<string[]>(), (string)command["caption"], spans: spans);
                else client.Play(command["glosses"].Select(ToGlossSpec), (string)command["caption"], spans: spans);
                break;
            case "face_names":
                var names = BlendShapeNames.RemoveDeformerPrefix(command["names"].ToObject<string[]>());
                var indices = names.Select(name => BlendShapeNames.FindWeightIndex(command["driven"].ToObject<string[]>(), name));
                WriteMessage(new { type = "face_names", names, indices });
                break;
            case "clip":
                var clip = new Clip();
                foreach (var frame in command["frames"]) clip.AddFrame(frame["rotations"].Select(ToQuaternion), ToVector(frame["root"]));
                client.Play(clip);
                break;
            case "cancel": client.Cancel(); break;
            case "style": client.SetStyle((string)command["name"], 0.5); break;
            case "speed": client.SetSpeed((double)command["speed"]); break;
            case "allocate":
                long initialBytes = GC.GetTotalMemory(true);
                double startTime = pose.Time;
                for (int tick = 0; tick < 300; tick++)
                {
                    client.Update(pose);
                    Thread.Sleep(8);
                }
                long bytes = GC.GetTotalMemory(false) - initialBytes;
                WriteMessage(new { type = "allocated", bytes, seconds = pose.Time - startTime });
                break;
        }
    }

    static void Connect(JObject command)
    {
        var body = new Body();
        foreach (var joint in command["joints"])
            body.AddJoint((string)joint["name"], (int)joint["parent"], ToVector(joint["position"]), ToQuaternion(joint["rotation"]), null);
        foreach (var vertex in command["vertices"])
            body.AddVertex(ToVector(vertex["position"]), vertex["joints"].ToObject<int[]>(), vertex["weights"].ToObject<float[]>());
        foreach (var corners in command["triangles"]) body.AddTriangle((int)corners[0], (int)corners[1], (int)corners[2]);
        body.FaceNames.AddRange(command["face"].ToObject<string[]>());
        foreach (var row in command["deltas"]) body.FaceMesh.AddDelta((string)row["name"], (int)row["vertex"], ToVector(row["delta"]));
        string declaration = body.ToJson();
        WriteMessage(new { type = "declared", json = declaration });
        string url = (string)command["url"], token = (string)command["token"];
        client = command["idle"] == null ? new Client(url, token, declaration) : new Client(url, token, declaration, (bool)command["idle"], (bool)command["anchor"]);
        client.StateChanged += state => WriteMessage(new { type = "state", kind = state.ToString().ToLowerInvariant() });
        client.Marker += (kind, text) => WriteMessage(new { type = "marker", kind, text });
        client.Utterance += (kind, id, text) => WriteMessage(new { type = "utterance", kind, id, text });
        client.Error += text => WriteMessage(new { type = "error", text });
    }

    static void WritePose(bool hasPose) => WriteMessage(!hasPose ? (object)new { type = "pose" } : new
    {
        type = "pose",
        state = pose.State.ToString().ToLowerInvariant(),
        time = pose.Time,
        latency_ms = client?.LatencyMs ?? pose.LatencyMs,
        root = new[] { pose.Root.X, pose.Root.Y, pose.Root.Z },
        rotations = pose.Rotations.Select(q => new[] { q.X, q.Y, q.Z, q.W }),
        face = pose.Face,
        names = client?.FaceNames,
        hips = client?.Hips,
    });

    static void WriteMessage(object message) => Console.WriteLine(
        JsonConvert.SerializeObject(message, new JsonSerializerSettings { StringEscapeHandling = StringEscapeHandling.EscapeNonAscii }));

    static GlossSpec ToGlossSpec(JToken item)
    {
        if (item is JValue) return (string)item;
        if (item["place"] is JArray)
        {
            item["offset"] = JObject.FromObject(new { right = item["place"][0], up = item["place"][1], forward = item["place"][2] });
            item["place"] = "Offset";
        }
        return item.ToObject<GlossSpec>();
    }

    static Vector3 ToVector(JToken v) => new Vector3((float)v[0], (float)v[1], (float)v[2]);

    static Quaternion ToQuaternion(JToken q) => new Quaternion(ToVector(q), (float)q[3]);
}
