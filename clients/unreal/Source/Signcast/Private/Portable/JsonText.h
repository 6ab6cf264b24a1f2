// Helpers over RapidJSON, which ships with Unreal.
#pragma once

#include <rapidjson/document.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <string>

#include "Geometry.h"

namespace signcast {

// Builds JSON text with chained calls. Numbers have at most 6 decimal places.
class JsonWriter {
 public:
  JsonWriter() : writer(buffer) { writer.SetMaxDecimalPlaces(6); }

  JsonWriter& add(const std::string& text) {
    return chain(writer.String(text.data(), static_cast<rapidjson::SizeType>(text.size())));
  }
  JsonWriter& add(const char* text) { return chain(writer.String(text)); }
  JsonWriter& add(bool flag) { return chain(writer.Bool(flag)); }
  JsonWriter& add(int number) { return chain(writer.Int(number)); }
  JsonWriter& add(double number) { return chain(writer.Double(number)); }
  JsonWriter& add(Vector v) { return open_array().add(v.x).add(v.y).add(v.z).close_array(); }
  JsonWriter& add(Rotation q) { return open_array().add(q.x).add(q.y).add(q.z).add(q.w).close_array(); }
  JsonWriter& open_array() { return chain(writer.StartArray()); }
  JsonWriter& close_array() { return chain(writer.EndArray()); }
  JsonWriter& open_object() { return chain(writer.StartObject()); }
  JsonWriter& close_object() { return chain(writer.EndObject()); }

  template <class Value>
  JsonWriter& add_field(const char* name, const Value& value) {
    return add(name).add(value);
  }

  template <class Items, class WriteItem>
  JsonWriter& add_array(const Items& items, WriteItem write_item) {
    open_array();
    for (const auto& item : items) write_item(item);
    return close_array();
  }

  template <class Items>
  JsonWriter& add_array(const Items& items) {
    return add_array(items, [this](const auto& item) { this->add(item); });
  }

  std::string to_string() const { return {buffer.GetString(), buffer.GetSize()}; }

 private:
  JsonWriter& chain(bool) { return *this; }

  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer> writer;
};

// These accessors return null, "" or 0 for a missing or mistyped value, where RapidJSON would assert.
inline const rapidjson::Value& get_member(const rapidjson::Value& object, const char* name) {
  static const rapidjson::Value null_value;
  return object.IsObject() && object.HasMember(name) ? object[name] : null_value;
}

inline std::string get_string(const rapidjson::Value& value) {
  return value.IsString() ? std::string(value.GetString(), value.GetStringLength()) : std::string();
}

inline rapidjson::SizeType get_array_size(const rapidjson::Value& value) { return value.IsArray() ? value.Size() : 0; }

}  // namespace signcast
