using System;
using System.Collections.Generic;
using System.Linq;
using System.Text;
using Newtonsoft.Json;
using Newtonsoft.Json.Linq;

namespace Signcast.Core
{
    /// <summary>Receives a stream's frames and queues utterances on it. Events are raised only inside <see cref="Update"/>.</summary>
    public sealed class Client : IDisposable
    {
        const double PlayoutMarginSeconds = 0.008, MarkerTimeoutSeconds = 0.1, RequestTimeoutSeconds = 5;
        const int MaxPendingMarkers = 256;
        static readonly string[] TerminalEventKinds = { "finished", "cancelled", "refused", "full", "lost" };
        static readonly byte[] TimecodeKindBytes = Encoding.UTF8.GetBytes("\"kind\":\"timecode\"");

        sealed class PendingItem
        {
            public string Name, Text;
            public double DueTime;
            public bool HasFrame;
            public JObject Request;
        }

        readonly object stateLock = new object();
        readonly Connection connection;
        readonly Playout playout = new Playout();
        readonly Frame receivedFrame = new Frame();
        readonly List<PendingItem> markers = new List<PendingItem>(), unsentRequests = new List<PendingItem>();
        readonly List<string> unfinishedIds = new List<string>();
        readonly Queue<Action> pendingEvents = new Queue<Action>();
        string[] faceNames = new string[0];
        string lastError;
        JObject styleRequest;
        double delaySeconds, speed = 1;
        int utteranceCount;
        bool isReady, hasCaption;

        /// <summary>Raised with the new connection or stream state.</summary>
        public event Action<State> StateChanged;
        /// <summary>Raised with a marker's kind and text when its frame is displayed. An empty caption ends the previous one.</summary>
        public event Action<string, string> Marker;
        /// <summary>
        /// Raised with an event's kind, utterance id and message. The terminal kinds are finished, cancelled, refused,
        /// full and lost.
        /// </summary>
        public event Action<string, string, string> Utterance;
        /// <summary>Raised with the message of a server or connection error.</summary>
        public event Action<string> Error;

        public State State { get; private set; } = State.Connecting;
        /// <summary>The index of the joint that <c>Frame.Root</c> positions; -1 until the <c>avatar</c> message.</summary>
        public int Hips { get; private set; } = -1;
        /// <summary>The blend shape name of each face weight in the last frame from <see cref="Update"/>.</summary>
        public string[] FaceNames { get; private set; } = new string[0];
        /// <summary>Milliseconds from a frame's arrival at the server to its display.</summary>
        public double LatencyMs => receivedFrame.LatencyMs + (connection.RoundTripSeconds / 2 + delaySeconds) * 1000;

        /// <summary>
        /// Connects to <paramref name="url"/> on a background thread. <paramref name="token"/> may be empty.
        /// <paramref name="declaration"/> is the result of <see cref="Body.ToJson"/>. <paramref name="idle"/> requests
        /// idle motion whenever nothing plays, and <paramref name="anchor"/> keeps a live source in place and facing forward.
        /// </summary>
        public Client(string url, string token, string declaration, bool idle = true, bool anchor = false)
        {
            Uri address;
            if (!Uri.TryCreate(url, UriKind.Absolute, out address) || (address.Scheme != "ws" && address.Scheme != "wss"))
                throw new ArgumentException($"url is '{url}'; expected ws://HOST:PORT/streams/NAME, or wss://");
            var helloFields = new JObject { ["type"] = "receiver", ["version"] = 1, ["token"] = string.IsNullOrEmpty(token) ? null : token, ["idle"] = idle, ["anchor"] = anchor };
            var hello = helloFields.ToString(Formatting.None).TrimEnd('}') + "," + declaration.TrimStart().Substring(1);
            connection = new Connection(address, Encoding.UTF8.GetBytes(hello), HandleData, HandleDisconnect);
            connection.Start();
        }

        /// <summary>
        /// Raises pending events and writes the frame to display into <paramref name="pose"/>. Returns false before the
        /// first frame.
        /// </summary>
        public bool Update(Frame pose)
        {
            bool hasPose;
            lock (stateLock)
            {
                double now = Connection.NowSeconds;
                while (markers.Count > 0 && markers[0].DueTime <= now - delaySeconds) QueueFirstMarkerEvent();
                while (unsentRequests.Count > 0 && unsentRequests[0].DueTime <= now)
                    QueueUtteranceEvent("refused", unsentRequests[0].Name, $"no connection to the server within {RequestTimeoutSeconds} s");
                hasPose = playout.Sample(now - delaySeconds, pose);
                FaceNames = faceNames;
            }
            while (true)
            {
                Action raiseEvent;
                lock (stateLock) raiseEvent = pendingEvents.Count > 0 ? pendingEvents.Dequeue() : null;
                if (raiseEvent == null) return hasPose;
                raiseEvent();
            }
        }

        /// <summary>Queues <paramref name="glosses"/> from the server's lexicon, and returns the utterance id.</summary>
        public string Play(IEnumerable<string> glosses, string caption = null, bool interrupt = false, IEnumerable<GrammarSpan> spans = null) =>
            QueueUtterance("glosses", new JArray(glosses), caption, interrupt, spans);

        /// <summary>Queues <paramref name="glosses"/> with their controls and <paramref name="spans"/>, and returns the utterance id.</summary>
        public string Play(IEnumerable<GlossSpec> glosses, string caption = null, bool interrupt = false, IEnumerable<GrammarSpan> spans = null) =>
            QueueUtterance("glosses", new JArray(glosses.Select(item => item.ToJson())), caption, interrupt, spans);

        /// <summary>Queues <paramref name="clip"/>, and returns the utterance id.</summary>
        public string Play(Clip clip, string caption = null, bool interrupt = false) => QueueUtterance("frames", clip.Frames, caption, interrupt);

        /// <summary>Cancels the unsent, queued and playing utterances.</summary>
        public void Cancel()
        {
            lock (stateLock)
            {
                while (unsentRequests.Count > 0) QueueUtteranceEvent("cancelled", unsentRequests[0].Name, "");
                Send(new JObject { ["type"] = "control", ["action"] = "cancel" });
            }
        }

        /// <summary>Sets the playback speed multiplier to <paramref name="factor"/>, from 0.1 to 4.</summary>
        public void SetSpeed(double factor)
        {
            lock (stateLock) Send(new JObject { ["type"] = "control", ["action"] = "speed", ["speed"] = speed = factor });
        }

        /// <summary>
        /// Fades to the server's style <paramref name="name"/> (empty for no style), at <paramref name="strength"/>
        /// from 0 to 1.
        /// </summary>
        public void SetStyle(string name, double strength = 1)
        {
            lock (stateLock) Send(styleRequest = new JObject { ["type"] = "style", ["name"] = string.IsNullOrEmpty(name) ? null : name, ["strength"] = strength });
        }

        /// <summary>Disconnects permanently.</summary>
        public void Dispose() => connection.Dispose();

        string QueueUtterance(string field, JArray content, string caption, bool interrupt, IEnumerable<GrammarSpan> spans = null)
        {
            lock (stateLock)
            {
                string id = (++utteranceCount).ToString();
                var request = new JObject { ["type"] = "play", ["id"] = id, [field] = content, ["caption"] = caption, ["interrupt"] = interrupt };
                if (spans != null) request["spans"] = new JArray(spans.Select(span => span.ToJson()));
                unsentRequests.Add(new PendingItem { Name = id, Request = request, DueTime = Connection.NowSeconds + RequestTimeoutSeconds });
                FlushRequests();
                return id;
            }
        }

        void FlushRequests()
        {
            for (; isReady && unsentRequests.Count > 0; unsentRequests.RemoveAt(0))
            {
                Send(unsentRequests[0].Request);
                unfinishedIds.Add(unsentRequests[0].Name);
            }
        }

        void Send(JObject request)
        {
            if (isReady) connection.Send(Json.Encode(request));
        }

        bool HandleData(byte[] data, int length, bool isText)
        {
            // Timecode markers are skipped: one may accompany every frame, and parsing it would allocate.
            if (isText) return Connection.ContainsBytes(data, length, TimecodeKindBytes) || HandleMessage(Json.Decode(data, length));
            lock (stateLock)
            {
                if (!receivedFrame.Decode(data, length)) return true;
                double dueTime = playout.Add(receivedFrame, Connection.NowSeconds);
                for (int i = markers.Count - 1; i >= 0 && !markers[i].HasFrame; i--)
                {
                    markers[i].DueTime = dueTime;
                    markers[i].HasFrame = true;
                }
                return true;
            }
        }

        bool HandleMessage(JObject message)
        {
            lock (stateLock)
            {
                switch ((string)message["type"])
                {
                    case "ready":
                        isReady = true;
                        lastError = null;
                        delaySeconds = 1 / (double)message["fps"] + PlayoutMarginSeconds;
                        faceNames = new string[0];
                        if (speed != 1) SetSpeed(speed);
                        if (styleRequest != null) Send(styleRequest);
                        FlushRequests();
                        break;
                    case "avatar":
                        Hips = message["skeleton"].ToList().FindIndex(joint => (string)joint["bone"] == "hips");
                        playout.Clear();
                        break;
                    case "face":
                        faceNames = message["names"].Select(name => (string)name).ToArray();
                        playout.Clear();
                        break;
                    case "marker":
                        AddMarker((string)message["kind"], (string)message["text"]);
                        break;
                    case "status":
                        State state;
                        if (Enum.TryParse((string)message["state"], true, out state)) SetState(state);
                        break;
                    case "event":
                        QueueUtteranceEvent((string)message["kind"], (string)message["id"], (string)message["message"] ?? "");
                        break;
                    case "error":
                        QueueError((string)message["message"]);
                        return isReady;
                }
                return true;
            }
        }

        void HandleDisconnect(bool wasRejected, string cause)
        {
            lock (stateLock)
            {
                isReady = false;
                while (unfinishedIds.Count > 0) QueueUtteranceEvent("lost", unfinishedIds[0], "");
                // The server replays a caption that is still in effect after a reconnection.
                if (hasCaption) AddMarker("caption", "");
                if (!wasRejected) QueueError(cause);
                SetState(wasRejected ? State.Refused : State.Connecting);
            }
        }

        void AddMarker(string kind, string text)
        {
            if (kind == "caption") hasCaption = text != "";
            // The timeout covers a marker that is replayed on joining, which no frame may follow.
            markers.Add(new PendingItem { Name = kind, Text = text, DueTime = Connection.NowSeconds + MarkerTimeoutSeconds });
            if (markers.Count > MaxPendingMarkers) markers.RemoveAt(0);
        }

        void QueueFirstMarkerEvent()
        {
            var marker = markers[0];
            markers.RemoveAt(0);
            pendingEvents.Enqueue(() => Marker?.Invoke(marker.Name, marker.Text));
        }

        void QueueUtteranceEvent(string kind, string id, string message)
        {
            if (TerminalEventKinds.Contains(kind))
            {
                unfinishedIds.Remove(id);
                unsentRequests.RemoveAll(request => request.Name == id);
            }
            pendingEvents.Enqueue(() => Utterance?.Invoke(kind, id, message));
        }

        void QueueError(string message)
        {
            if (isReady || message != lastError) pendingEvents.Enqueue(() => Error?.Invoke(message));
            lastError = message;
        }

        void SetState(State state)
        {
            if (state != State) pendingEvents.Enqueue(() => StateChanged?.Invoke(state));
            State = state;
        }
    }
}
