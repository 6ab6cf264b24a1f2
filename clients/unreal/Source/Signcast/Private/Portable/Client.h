// The protocol client. It has no socket, thread or clock: `now` is in seconds on the caller's clock.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "JsonText.h"
#include "Playout.h"
#include "Utterance.h"

namespace signcast {

// The socket operations. After `close`, the socket must invoke no more callbacks.
struct Transport {
  std::function<void()> open, close;
  std::function<void(const std::string&)> send;
};

// The fields of a hello that a user sets.
struct ReceiverOptions {
  std::string token;    // may be empty
  bool idle = true;     // requests idle motion whenever nothing plays
  bool anchor = false;  // keeps a live source in place and facing forward
};

// An event returned by Client::update. `kind` is the state, marker kind or utterance event kind.
struct ClientEvent {
  enum Type { State, Marker, Utterance, Error } type;
  std::string kind, text, id;
};

// Local rotations for each joint, and optionally the position of the hips in component space.
struct ClipFrame {
  std::vector<Rotation> rotations;
  std::optional<Vector> root;
};

// Receives a stream's frames, queues utterances on it, and reconnects automatically.
class Client {
 public:
  static constexpr double clip_fps = 60;

  std::string state = "connecting";  // "connecting", "refused", or the stream's state
  int hips_index = -1;               // the joint that Frame::root positions
  double fps = 60;
  std::vector<std::string> face_names;

  // `declaration` is the result of Body::to_json.
  Client(Transport socket, const ReceiverOptions& options, const std::string& declaration)
      : transport(std::move(socket)) {
    JsonWriter json;
    json.open_object().add_field("type", "receiver").add_field("version", 1);
    json.add_field("idle", options.idle).add_field("anchor", options.anchor);
    if (!options.token.empty()) json.add_field("token", options.token);
    hello = json.to_string() + "," + declaration.substr(declaration.find('{') + 1);
  }

  // Returns the milliseconds from a frame's arrival at the server to its display.
  double get_latency_ms() const {
    return received_frame.latency_ms + (round_trip_seconds / 2 + get_delay_seconds()) * 1000;
  }

  // Call when the socket has connected.
  void on_open() { transport.send(hello); }

  // Records `cause`. The socket is closed in the next update, since this may run inside its callback.
  void on_closed(const std::string& cause) {
    if (!disconnect_cause) disconnect_cause = cause;
  }

  // Handles a fragment of a text or binary message: `size` bytes at `data`. Both kinds must arrive in wire order,
  // since a marker belongs to the frame that follows it.
  void on_data(const void* data, std::size_t size, bool is_last_fragment, double now) {
    last_message_time = now;
    fragment_buffer.append(static_cast<const char*>(data), size);
    if (!is_last_fragment) return;
    if (fragment_buffer[0] == '{') {
      handle_text(fragment_buffer, now);
    } else if (received_frame.decode(reinterpret_cast<const std::uint8_t*>(fragment_buffer.data()),
                                     fragment_buffer.size())) {
      const double due_time = playout.add(received_frame, now);
      for (PendingItem& marker : markers) {
        if (!marker.has_frame) marker = {marker.event, due_time, true};
      }
    }
    fragment_buffer.clear();
  }

  // Call once per displayed frame. Writes the frame to display into `pose` and the due events into `events`. Returns
  // false before the first frame.
  bool update(double now, Frame& pose, std::vector<ClientEvent>& events) {
    maintain_connection(now);
    for (; !markers.empty() && markers.front().due_time <= now - get_delay_seconds(); markers.pop_front())
      pending_events.push_back(markers.front().event);
    for (; !unsent_requests.empty() && unsent_requests.front().due_time <= now; unsent_requests.pop_front()) {
      const std::string timeout = std::to_string(static_cast<int>(request_timeout_seconds));
      queue_utterance_event("refused", unsent_requests.front().event.id,
                            "no connection to the server within " + timeout + " s");
    }
    events = std::move(pending_events);
    pending_events.clear();
    return playout.sample(now - get_delay_seconds(), pose);
  }

  // Queues `glosses` and returns the utterance id. It ends as finished, cancelled, refused, full or lost.
  std::string play(const std::vector<GlossSpec>& glosses, const std::vector<GrammarSpan>& spans,
                   const std::string& caption, bool interrupt, double now) {
    JsonWriter json;
    json.open_object().add("glosses").add_array(glosses, [&](const GlossSpec& item) { item.write(json); });
    json.add("spans").add_array(spans, [&](const GrammarSpan& span) { span.write(json); });
    return queue_utterance(json, caption, interrupt, now);
  }

  // Queues `frames`, sampled at `clip_fps`, and returns the utterance id.
  std::string play(const std::vector<ClipFrame>& frames, const std::string& caption, bool interrupt, double now) {
    JsonWriter json;
    int frame_index = 0;
    json.open_object().add("frames").add_array(frames, [&](const ClipFrame& frame) {
      json.open_object().add_field("time", frame_index++ / clip_fps);
      if (frame.root) json.add_field("root", flip(*frame.root));
      json.add("rotations")
          .add_array(frame.rotations, [&](Rotation rotation) { json.add(flip(rotation)); })
          .close_object();
    });
    return queue_utterance(json, caption, interrupt, now);
  }

  // Cancels the unsent, queued and playing utterances.
  void cancel() {
    for (; !unsent_requests.empty(); unsent_requests.pop_front())
      queue_utterance_event("cancelled", unsent_requests.front().event.id, "");
    if (is_ready) transport.send(R"({"type":"control","action":"cancel"})");
  }

  // Fades to the server's style `name` (empty for no style), at `strength` from 0 to 1.
  void set_style(const std::string& name, double strength) {
    JsonWriter json;
    json.open_object().add_field("type", "style").add_field("strength", strength);
    if (!name.empty()) json.add_field("name", name);
    style_request = json.close_object().to_string();
    if (is_ready) transport.send(style_request);
  }

  // Sets the playback speed multiplier to `factor`, from 0.1 to 4.
  void set_speed(double factor) {
    speed = factor;
    JsonWriter json;
    if (is_ready)
      transport.send(json.open_object()
                         .add_field("type", "control")
                         .add_field("action", "speed")
                         .add_field("speed", speed)
                         .close_object()
                         .to_string());
  }

 private:
  struct PendingItem {
    ClientEvent event;
    double due_time;
    bool has_frame;
  };

  static constexpr double playout_margin_seconds = 0.008, marker_timeout_seconds = 0.1, request_timeout_seconds = 5;
  static constexpr double retry_delay_seconds = 0.25, rejected_retry_delay_seconds = 5, ping_interval_seconds = 1,
                          response_timeout_seconds = 10;
  static constexpr std::size_t max_pending_markers = 256;

  double get_delay_seconds() const { return 1 / fps + playout_margin_seconds; }

  void handle_text(const std::string& text, double now) {
    rapidjson::Document message;
    if (message.Parse(text.c_str()).HasParseError()) return;
    const auto get_field = [&](const char* name) { return get_string(get_member(message, name)); };
    const std::string type = get_field("type");
    if (type == "ready") {
      is_ready = true;
      last_error.clear();
      face_names.clear();
      if (get_member(message, "fps").IsNumber()) fps = message["fps"].GetDouble();
      if (speed != 1) set_speed(speed);
      if (!style_request.empty()) transport.send(style_request);
      flush_requests();
    } else if (type == "avatar") {
      const rapidjson::Value& skeleton = get_member(message, "skeleton");
      for (unsigned joint = 0; joint < get_array_size(skeleton); joint++) {
        if (get_string(get_member(skeleton[joint], "bone")) == "hips") hips_index = static_cast<int>(joint);
      }
      playout.clear();
    } else if (type == "face") {
      const rapidjson::Value& names = get_member(message, "names");
      face_names.clear();
      for (unsigned i = 0; i < get_array_size(names); i++) face_names.push_back(get_string(names[i]));
      playout.clear();
    } else if (type == "marker") {
      add_marker(get_field("kind"), get_field("text"), now);
    } else if (type == "status") {
      set_state(get_field("state"));
    } else if (type == "event") {
      queue_utterance_event(get_field("kind"), get_field("id"), get_field("message"));
    } else if (type == "ping") {
      round_trip_seconds = now - last_ping_time;
      is_ping_pending = false;
    } else if (type == "error") {
      queue_error(get_field("message"));
      was_rejected = !is_ready;
    }
  }

  void add_marker(const std::string& kind, const std::string& text, double now) {
    if (kind == "caption") has_caption = !text.empty();
    // The timeout covers a marker that is replayed on joining, which no frame may follow.
    markers.push_back({{ClientEvent::Marker, kind, text, ""}, now + marker_timeout_seconds, false});
    if (markers.size() > max_pending_markers) markers.pop_front();
  }

  void maintain_connection(double now) {
    // The editor does not tick while it loads a level, so the timeout starts only at an unanswered ping.
    if (is_open && (is_ping_pending || !is_ready) &&
        now - std::max(last_message_time, last_ping_time) > response_timeout_seconds) {
      on_closed("no response from the server within " + std::to_string(static_cast<int>(response_timeout_seconds)) +
                " s");
    }
    if (is_open && (disconnect_cause || was_rejected)) {
      transport.close();
      while (!unfinished_ids.empty()) queue_utterance_event("lost", *unfinished_ids.begin(), "");
      // The server replays a caption that is still in effect after a reconnection.
      if (has_caption) add_marker("caption", "", now);
      if (!was_rejected) queue_error(*disconnect_cause);
      set_state(was_rejected ? "refused" : "connecting");
      retry_time = now + (was_rejected ? rejected_retry_delay_seconds : retry_delay_seconds);
      is_open = is_ready = was_rejected = is_ping_pending = false;
    }
    if (!is_open && now >= retry_time) {
      is_open = true;
      last_message_time = now;
      disconnect_cause.reset();
      fragment_buffer.clear();
      transport.open();
    }
    if (is_ready && !is_ping_pending && now - last_ping_time > ping_interval_seconds) {
      last_ping_time = now;
      is_ping_pending = true;
      transport.send(R"({"type":"ping"})");
    }
  }

  std::string queue_utterance(JsonWriter& json, const std::string& caption, bool interrupt, double now) {
    const std::string id = std::to_string(++utterance_count);
    if (!caption.empty()) json.add_field("caption", caption);
    json.add_field("type", "play").add_field("id", id).add_field("interrupt", interrupt).close_object();
    unsent_requests.push_back(
        {{ClientEvent::Utterance, "", json.to_string(), id}, now + request_timeout_seconds, false});
    flush_requests();
    return id;
  }

  void flush_requests() {
    for (; is_ready && !unsent_requests.empty(); unsent_requests.pop_front()) {
      transport.send(unsent_requests.front().event.text);
      unfinished_ids.insert(unsent_requests.front().event.id);
    }
  }

  void queue_utterance_event(const std::string& kind, std::string id, const std::string& message) {
    if (kind != "queued" && kind != "started") unfinished_ids.erase(id);
    pending_events.push_back({ClientEvent::Utterance, kind, message, id});
  }

  void queue_error(const std::string& message) {
    if (is_ready || message != last_error) pending_events.push_back({ClientEvent::Error, "", message, ""});
    last_error = message;
  }

  void set_state(const std::string& new_state) {
    if (new_state != state) pending_events.push_back({ClientEvent::State, new_state, "", ""});
    state = new_state;
  }

  Transport transport;
  std::string hello, last_error, fragment_buffer;
  Playout playout;
  Frame received_frame;
  std::deque<PendingItem> markers, unsent_requests;
  std::set<std::string> unfinished_ids;
  std::vector<ClientEvent> pending_events;
  std::optional<std::string> disconnect_cause;
  std::string style_request;
  double speed = 1, round_trip_seconds = 0, last_message_time = 0, last_ping_time = 0, retry_time = 0;
  int utterance_count = 0;
  bool is_open = false, is_ready = false, was_rejected = false, is_ping_pending = false, has_caption = false;
};

}  // namespace signcast
