// Drives the C++ core for test_cores.py, over libwebsockets as Unreal does: JSON lines in and out, in Unreal's axes.
#include <libwebsockets.h>

#include <chrono>
#include <iostream>
#include <memory>
#include <mutex>
#include <thread>

#include "Body.h"
#include "Client.h"
#include "Timecode.h"

using namespace signcast;
using Json = rapidjson::Value;

static std::unique_ptr<Client> client;
static lws_context* context;
static lws* connection;
static std::deque<std::string> send_queue;
static std::string url;
static Playout playout;
static Frame pose;

static double get_time_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
static Vector to_vector(const Json& v) { return {v[0].GetDouble(), v[1].GetDouble(), v[2].GetDouble()}; }
static Rotation to_rotation(const Json& q) {
  return {q[0].GetDouble(), q[1].GetDouble(), q[2].GetDouble(), q[3].GetDouble()};
}
static double get_number(const Json& object, const char* name, double default_value) {
  return get_member(object, name).IsNumber() ? object[name].GetDouble() : default_value;
}
static void write_message(JsonWriter& json) { std::cout << json.close_object().to_string() << std::endl; }

static int on_socket_event(lws* socket, lws_callback_reasons reason, void*, void* data, size_t size) {
  if (socket != connection)
    return reason == LWS_CALLBACK_CLIENT_WRITEABLE || reason == LWS_CALLBACK_CLIENT_RECEIVE ? -1 : 0;
  if (reason == LWS_CALLBACK_CLIENT_ESTABLISHED) client->on_open();
  if (reason == LWS_CALLBACK_CLIENT_CONNECTION_ERROR || reason == LWS_CALLBACK_CLIENT_CLOSED) {
    connection = nullptr;
    client->on_closed("closed");
  }
  if (reason == LWS_CALLBACK_CLIENT_RECEIVE)
    client->on_data(data, size, lws_remaining_packet_payload(socket) == 0, get_time_seconds());
  if (reason == LWS_CALLBACK_CLIENT_WRITEABLE && !send_queue.empty()) {
    std::string padded = std::string(LWS_PRE, 0) + send_queue.front();
    lws_write(socket, reinterpret_cast<unsigned char*>(&padded[LWS_PRE]), send_queue.front().size(), LWS_WRITE_TEXT);
    send_queue.pop_front();
    lws_callback_on_writable(socket);
  }
  return 0;
}

static void open_socket() {
  const size_t colon = url.rfind(':');
  const std::string path = url.substr(url.find('/', colon));
  lws_client_connect_info target{};
  target.context = context;
  target.address = target.host = target.origin = "127.0.0.1";
  target.port = std::stoi(url.substr(colon + 1));
  target.path = path.c_str();
  target.pwsi = &connection;
  send_queue.clear();
  if (!lws_client_connect_via_info(&target)) client->on_closed("closed");
}

static void send_text(const std::string& text) {
  send_queue.push_back(text);
  if (connection) lws_callback_on_writable(connection);
}

static void connect_client(const Json& command) {
  Body body;
  for (const Json& joint : command["joints"].GetArray())
    body.add_joint(get_string(joint["name"]), joint["parent"].GetInt(), to_vector(joint["position"]),
                   to_rotation(joint["rotation"]));
  for (const Json& vertex : command["vertices"].GetArray()) {
    std::vector<Body::Influence> influences;
    for (unsigned i = 0; i < vertex["joints"].Size(); i++)
      influences.push_back({vertex["joints"][i].GetInt(), vertex["weights"][i].GetDouble()});
    body.add_vertex(to_vector(vertex["position"]), influences);
  }
  for (const Json& corners : command["triangles"].GetArray())
    body.add_triangle(corners[0].GetInt(), corners[1].GetInt(), corners[2].GetInt());
  for (const Json& name : command["face"].GetArray()) body.face_names.push_back(get_string(name));
  for (const Json& row : command["deltas"].GetArray())
    body.face_mesh.add_delta(get_string(row["name"]), row["vertex"].GetInt(), to_vector(row["delta"]));
  const std::string declaration = body.to_json();
  write_message(JsonWriter().open_object().add_field("type", "declared").add_field("json", declaration));
  url = get_string(command["url"]);
  ReceiverOptions options{get_string(command["token"])};
  if (command.HasMember("idle")) options.idle = command["idle"].GetBool();
  if (command.HasMember("anchor")) options.anchor = command["anchor"].GetBool();
  client = std::make_unique<Client>(Transport{open_socket, [] { connection = nullptr; }, send_text}, options,
                                    declaration);
}

static GlossSpec to_gloss_spec(const Json& item) {
  GlossSpec spec;
  spec.gloss = get_string(item.IsString() ? item : get_member(item, "gloss"));
  spec.speed = get_number(item, "speed", spec.speed);
  spec.hold_seconds = get_number(item, "hold", spec.hold_seconds);
  spec.pause_seconds = get_number(item, "pause", spec.pause_seconds);
  spec.repeat_count = get_number(item, "repeat", spec.repeat_count);
  spec.side = get_string(get_member(item, "place"));
  if (get_member(item, "place").IsArray()) spec.offset = to_vector(item["place"]);
  for (unsigned i = 0; i < get_array_size(get_member(item, "visemes")); i++)
    spec.visemes.push_back(get_string(item["visemes"][i]));
  return spec;
}

static GrammarSpan to_span(const Json& span) {
  const auto get_choice = [&](const char* name) { return get_string(get_member(span, name)); };
  return {span["start"].GetInt(), span["end"].GetInt(), get_number(span, "brows", 0),
          get_choice("head"),     get_choice("trunk"),  get_choice("gaze")};
}

static bool update_client() {
  static const char* const types[] = {"state", "marker", "utterance", "error"};
  std::vector<ClientEvent> events;
  const bool has_pose = client->update(get_time_seconds(), pose, events);
  for (const ClientEvent& event : events)
    write_message(JsonWriter()
                      .open_object()
                      .add_field("type", types[event.type])
                      .add_field("kind", event.kind)
                      .add_field("text", event.text)
                      .add_field("id", event.id));
  return has_pose;
}

static void write_pose(bool has_pose) {
  JsonWriter json;
  json.open_object().add_field("type", "pose");
  if (has_pose) {
    json.add_field("state", pose.state)
        .add_field("time", pose.time)
        .add_field("latency_ms", client ? client->get_latency_ms() : pose.latency_ms);
    json.add_field("root", pose.root).add("rotations").add_array(pose.rotations).add("face").add_array(pose.face);
    if (client) json.add_field("hips", client->hips_index).add("names").add_array(client->face_names);
  }
  write_message(json);
}

static void execute_command(const Json& command) {
  const std::string action = get_string(command["action"]);
  if (action == "decode") {
    std::vector<std::uint8_t> data;
    for (const Json& value : command["bytes"].GetArray()) data.push_back(value.GetInt());
    const bool is_valid = pose.decode(data.data(), data.size());
    if (is_valid && command.HasMember("now")) playout.add(pose, command["now"].GetDouble());
    write_pose(is_valid);
  } else if (action == "play") {
    std::vector<GlossSpec> glosses;
    std::vector<GrammarSpan> spans;
    for (const Json& item : command["glosses"].GetArray()) glosses.push_back(to_gloss_spec(item));
    for (unsigned i = 0; i < get_array_size(get_member(command, "spans")); i++)
      spans.push_back(to_span(command["spans"][i]));
    client->play(glosses, spans, get_string(get_member(command, "caption")), false, get_time_seconds());
  } else if (action == "clip") {
    std::vector<ClipFrame> frames;
    for (const Json& frame : command["frames"].GetArray()) {
      frames.push_back({{}, to_vector(frame["root"])});
      for (const Json& rotation : frame["rotations"].GetArray())
        frames.back().rotations.push_back(to_rotation(rotation));
    }
    client->play(frames, "", false, get_time_seconds());
  } else if (action == "timecode") {
    const auto timecode = parse_timecode(get_string(command["text"]));
    const auto parts = timecode ? std::vector<int>{timecode->hours, timecode->minutes, timecode->seconds,
                                                   timecode->frames, timecode->is_drop_frame}
                                : std::vector<int>{};
    write_message(JsonWriter().open_object().add_field("type", "timecode").add("parts").add_array(parts));
  }
  if (action == "sample") write_pose(playout.sample(command["timestamp"].GetDouble(), pose));
  if (action == "pose") write_pose(update_client());
  if (action == "connect") connect_client(command);
  if (action == "cancel") client->cancel();
  if (action == "style") client->set_style(command["name"].GetString(), 0.5);
  if (action == "speed") client->set_speed(command["speed"].GetDouble());
}

int main() {
  lws_set_log_level(0, nullptr);
  // A small buffer, so that each frame arrives in fragments.
  const lws_protocols protocols[] = {{"signcast", on_socket_event, 0, 512, 0, nullptr, 1 << 20}, {}};
  lws_context_creation_info settings{};
  settings.port = CONTEXT_PORT_NO_LISTEN;
  settings.protocols = protocols;
  settings.http_proxy_address = "";
  context = lws_create_context(&settings);
  std::mutex lines_mutex;
  std::deque<std::string> lines;
  std::thread([&] {
    for (std::string line; std::getline(std::cin, line);) {
      const std::lock_guard<std::mutex> lock(lines_mutex);
      lines.push_back(line);
    }
    std::_Exit(0);
  }).detach();
  while (true) {
    lws_service(context, -1);
    std::this_thread::sleep_for(std::chrono::microseconds(500));
    if (client) update_client();
    for (std::lock_guard<std::mutex> lock(lines_mutex); !lines.empty(); lines.pop_front())
      execute_command(rapidjson::Document().Parse(lines.front().c_str()));
  }
}
