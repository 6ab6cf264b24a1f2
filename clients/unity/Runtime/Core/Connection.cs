using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Text;
using System.Threading;

namespace Signcast.Core
{
    /// <summary>A WebSocket connection with automatic reconnection. Callbacks run on its reader thread.</summary>
    sealed class Connection : IDisposable
    {
        /// <summary>Returns false if the message rejects the hello.</summary>
        public delegate bool MessageHandler(byte[] data, int length, bool isText);

        const int RetryDelayMs = 250, RejectedRetryDelayMs = 5000, PingIntervalMs = 1000, ResponseTimeoutMs = 10000;
        static readonly byte[] PingMessage = Encoding.UTF8.GetBytes("{\"type\":\"ping\"}");
        static readonly Stopwatch Clock = Stopwatch.StartNew();

        readonly Uri url;
        readonly byte[] hello;
        readonly MessageHandler onMessage;
        readonly Action<bool, string> onDisconnect;
        readonly Queue<byte[]> sendQueue = new Queue<byte[]>();
        readonly ManualResetEventSlim disposed = new ManualResetEventSlim();
        volatile BlockingWebSocket socket;
        double lastPingTime;

        public static double NowSeconds => Clock.Elapsed.TotalSeconds;
        public double RoundTripSeconds { get; private set; }

        /// <summary>
        /// <paramref name="onDisconnect"/> is called with whether the server rejected <paramref name="hello"/>, and the
        /// error message otherwise.
        /// </summary>
        public Connection(Uri url, byte[] hello, MessageHandler onMessage, Action<bool, string> onDisconnect)
        {
            this.url = url;
            this.hello = hello;
            this.onMessage = onMessage;
            this.onDisconnect = onDisconnect;
        }

        /// <summary>Starts the reader thread, which connects.</summary>
        public void Start() => new Thread(RunReconnectLoop) { IsBackground = true, Name = "Signcast" }.Start();

        /// <summary>Queues the UTF-8 bytes <paramref name="text"/> for the writer thread.</summary>
        public void Send(byte[] text)
        {
            lock (sendQueue)
            {
                sendQueue.Enqueue(text);
                Monitor.PulseAll(sendQueue);
            }
        }

        public void Dispose()
        {
            disposed.Set();
            socket?.Dispose();
        }

        /// <summary>
        /// Returns whether the first <paramref name="length"/> bytes of <paramref name="data"/> contain
        /// <paramref name="pattern"/>.
        /// </summary>
        public static bool ContainsBytes(byte[] data, int length, byte[] pattern)
        {
            for (int start = 0; start + pattern.Length <= length; start++)
            {
                int matchedCount = 0;
                while (matchedCount < pattern.Length && data[start + matchedCount] == pattern[matchedCount]) matchedCount++;
                if (matchedCount == pattern.Length) return true;
            }
            return false;
        }

        void RunReconnectLoop()
        {
            for (int delayMs = 0; !disposed.Wait(delayMs);)
            {
                string cause = null;
                try
                {
                    using (var currentSocket = socket = new BlockingWebSocket()) RunReadLoop(currentSocket);
                }
                catch (Exception error) // Socket, TLS and JSON errors have no common base class, and all require a retry.
                {
                    cause = error.GetBaseException().Message;
                }
                socket = null;
                onDisconnect(cause == null, cause);
                lock (sendQueue) sendQueue.Clear();
                delayMs = cause == null ? RejectedRetryDelayMs : RetryDelayMs;
            }
        }

        void RunReadLoop(BlockingWebSocket currentSocket)
        {
            currentSocket.Open(url, ResponseTimeoutMs);
            currentSocket.WriteText(hello);
            new Thread(() => RunWriteLoop(currentSocket)) { IsBackground = true, Name = "Signcast" }.Start();
            while (!disposed.IsSet)
            {
                bool isText;
                int length = currentSocket.Read(out isText);
                if (isText && length == PingMessage.Length && ContainsBytes(currentSocket.Message, length, PingMessage)) RoundTripSeconds = NowSeconds - lastPingTime;
                else if (!onMessage(currentSocket.Message, length, isText)) return;
            }
        }

        void RunWriteLoop(BlockingWebSocket currentSocket)
        {
            try
            {
                while (true)
                {
                    byte[] text;
                    lock (sendQueue)
                    {
                        if (sendQueue.Count == 0) Monitor.Wait(sendQueue, PingIntervalMs);
                        if (socket != currentSocket) return;
                        text = sendQueue.Count > 0 ? sendQueue.Dequeue() : PingMessage;
                    }
                    if (text == PingMessage) lastPingTime = NowSeconds;
                    currentSocket.WriteText(text);
                }
            }
            catch (Exception) // Closing the socket makes the reader thread fail and report the error.
            {
                currentSocket.Dispose();
            }
        }
    }
}
