using System;
using System.IO;
using System.Net.Security;
using System.Net.Sockets;
using System.Text;

namespace Signcast.Core
{
    /// <summary>
    /// An RFC 6455 client for one reader thread and one writer thread. .NET's ClientWebSocket allocates for each
    /// message.
    /// </summary>
    sealed class BlockingWebSocket : IDisposable
    {
        const int ContinuationOpcode = 0, TextOpcode = 1, CloseOpcode = 8, PingOpcode = 9, PongOpcode = 10, FinalBit = 0x80, MaskBit = 0x80;
        const int MaxMessageBytes = 8 << 20, MaxHeaderBytes = 16384;

        readonly TcpClient tcp = new TcpClient(Socket.OSSupportsIPv6 ? AddressFamily.InterNetworkV6 : AddressFamily.InterNetwork);
        readonly Random maskGenerator = new Random();
        readonly byte[] header = new byte[8], controlPayload = new byte[125], mask = new byte[4];
        byte[] sendBuffer = new byte[256];
        Stream stream;

        /// <summary>The buffer that contains the last message read.</summary>
        public byte[] Message = new byte[4096];

        /// <summary>
        /// Connects to <paramref name="url"/> and performs the handshake. <paramref name="timeoutMs"/> applies to each
        /// read and write, and on Linux to the connection attempt. Other systems use their own timeout for that.
        /// </summary>
        public void Open(Uri url, int timeoutMs)
        {
            if (Socket.OSSupportsIPv6) tcp.Client.DualMode = true;
            tcp.NoDelay = true;
            tcp.ReceiveTimeout = tcp.SendTimeout = timeoutMs;
            try
            {
                // ConnectAsync uses the thread pool, which can hang or abort Mono if the process exits meanwhile.
                // TcpClient.Connect skips IPv4 addresses on a dual-mode socket.
                tcp.Client.Connect(url.DnsSafeHost, url.Port);
            }
            catch (SocketException error) when (error.SocketErrorCode == SocketError.WouldBlock)
            {
                throw new IOException($"connection to {url.Authority} timed out after {timeoutMs} ms");
            }
            stream = tcp.GetStream();
            if (url.Scheme == "wss")
            {
                var tlsStream = new SslStream(stream);
                tlsStream.AuthenticateAsClient(url.DnsSafeHost);
                stream = tlsStream;
            }
            var request = Encoding.ASCII.GetBytes(
                $"GET {url.PathAndQuery} HTTP/1.1\r\nHost: {url.Authority}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
                $"Sec-WebSocket-Key: {Convert.ToBase64String(Guid.NewGuid().ToByteArray())}\r\nSec-WebSocket-Version: 13\r\n\r\n");
            stream.Write(request, 0, request.Length);
            var response = "";
            while (!response.EndsWith("\r\n\r\n", StringComparison.Ordinal) && response.Length < MaxHeaderBytes) response += (char)ReadBigEndian(1);
            if (!response.StartsWith("HTTP/1.1 101", StringComparison.Ordinal)) throw new IOException(response.Split('\r')[0]);
        }

        /// <summary>Reads the next message into <c>Message</c>, and returns its length in bytes.</summary>
        public int Read(out bool isText)
        {
            isText = false;
            for (int length = 0; ;)
            {
                int firstByte = (int)ReadBigEndian(1), opcode = firstByte & 15;
                ulong payloadLength = ReadBigEndian(1);
                payloadLength = payloadLength == 126 ? ReadBigEndian(2) : payloadLength == 127 ? ReadBigEndian(8) : payloadLength;
                if (opcode == CloseOpcode) throw new IOException("the server closed the connection");
                int maxLength = opcode > CloseOpcode ? controlPayload.Length : MaxMessageBytes - length;
                if (payloadLength > (ulong)maxLength)
                    throw new IOException($"payload length {payloadLength} exceeds the limit of {maxLength} bytes");
                if (opcode > CloseOpcode)
                {
                    ReadExactly(controlPayload, 0, (int)payloadLength);
                    if (opcode == PingOpcode) Write(PongOpcode, controlPayload, (int)payloadLength);
                    continue;
                }
                if (opcode != ContinuationOpcode) isText = opcode == TextOpcode;
                if (length + (int)payloadLength > Message.Length) Array.Resize(ref Message, 2 * (length + (int)payloadLength));
                ReadExactly(Message, length, (int)payloadLength);
                length += (int)payloadLength;
                if ((firstByte & FinalBit) != 0) return length;
            }
        }

        /// <summary>Sends the UTF-8 bytes <paramref name="text"/> as a text message.</summary>
        public void WriteText(byte[] text) => Write(TextOpcode, text, text.Length);

        public void Dispose() => tcp.Close();

        void Write(int opcode, byte[] payload, int length)
        {
            lock (maskGenerator)
            {
                if (length + 14 > sendBuffer.Length) sendBuffer = new byte[length + 14];
                int lengthByteCount = length < 126 ? 0 : length < 65536 ? 2 : 8, offset = 0;
                sendBuffer[offset++] = (byte)(FinalBit | opcode);
                sendBuffer[offset++] = (byte)(MaskBit | (lengthByteCount == 0 ? length : lengthByteCount == 2 ? 126 : 127));
                for (int byteIndex = lengthByteCount - 1; byteIndex >= 0; byteIndex--) sendBuffer[offset++] = (byte)((long)length >> 8 * byteIndex);
                maskGenerator.NextBytes(mask);
                foreach (byte maskByte in mask) sendBuffer[offset++] = maskByte;
                for (int i = 0; i < length; i++) sendBuffer[offset++] = (byte)(payload[i] ^ mask[i & 3]);
                stream.Write(sendBuffer, 0, offset);
            }
        }

        ulong ReadBigEndian(int byteCount)
        {
            ReadExactly(header, 0, byteCount);
            ulong number = 0;
            for (int i = 0; i < byteCount; i++) number = number << 8 | header[i];
            return number;
        }

        void ReadExactly(byte[] buffer, int offset, int count)
        {
            for (int end = offset + count; offset < end;)
            {
                int readCount = stream.Read(buffer, offset, end - offset);
                if (readCount == 0) throw new IOException("the connection closed");
                offset += readCount;
            }
        }
    }
}
