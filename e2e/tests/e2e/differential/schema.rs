//! Requests and replies as JSON, encoded by the message schemas inside Kafka's own jar.
//!
//! The codec shares nothing with the broker's, so a fault in that one can't hide itself. Field
//! names are the schemas'. Ids and bytes are hex.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};
use prost::encoding::encode_varint as put_varint;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::batch;

pub const NO_ID: &str = "00000000000000000000000000000000";

/// Every message of one Kafka release, by name.
pub struct Schemas(BTreeMap<String, Message>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    name: String,
    pub api_key: i16,
    valid_versions: Versions,
    #[serde(default)]
    flexible_versions: Versions,
    #[serde(default)]
    latest_version_unstable: bool,
    #[serde(default)]
    fields: Vec<Field>,
    #[serde(default)]
    common_structs: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Field {
    name: String,
    #[serde(rename = "type", default)]
    kind: String,
    versions: Versions,
    #[serde(default)]
    nullable_versions: Versions,
    tag: Option<Value>,
    default: Option<Value>,
    #[serde(default)]
    fields: Vec<Field>,
}

/// `3`, `3-5`, `3+` or `none`.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
struct Versions(Option<RangeInclusive<i16>>);

impl From<String> for Versions {
    fn from(text: String) -> Self {
        let closed = text.replace('+', "-32767");
        let (min, max) = closed.split_once('-').unwrap_or((&closed, &closed));
        Self(
            min.parse()
                .ok()
                .zip(max.parse().ok())
                .map(|(min, max)| min..=max),
        )
    }
}

impl Versions {
    fn has(&self, version: i16) -> bool {
        self.0
            .as_ref()
            .is_some_and(|range| range.contains(&version))
    }
}

impl Schemas {
    pub fn from_jar(jar: &Path) -> Result<Self> {
        let members = [
            "common/message/*Request.json",
            "common/message/*Response.json",
        ];
        let unzip = Command::new("unzip")
            .arg("-p")
            .arg(jar)
            .args(members)
            .output();
        let unzipped = unzip.context("running unzip")?;
        ensure!(
            unzipped.status.success(),
            "{} holds no schemas",
            jar.display()
        );
        let text = String::from_utf8(unzipped.stdout)?;
        let lines = text.lines().map(|line| match line.split_once("//") {
            Some((code, _comment)) if !code.contains('"') => code,
            _ => line,
        });
        let json: String = lines.collect();
        let messages = serde_json::Deserializer::from_str(&json).into_iter::<Message>();
        let named = messages.map(|message| message.map(|m| (m.name.clone(), m)));
        Ok(Self(named.collect::<Result<_, _>>()?))
    }

    pub fn request(&self, api: &str) -> &Message {
        &self.0[&format!("{api}Request")]
    }

    pub fn response(&self, api: &str) -> &Message {
        &self.0[&format!("{api}Response")]
    }

    pub fn api_name(&self, key: i16) -> Option<&str> {
        let mut with_key = self.0.values().filter(|message| message.api_key == key);
        with_key.find_map(|message| message.name.strip_suffix("Request"))
    }
}

impl Message {
    /// The versions that a released broker serves.
    pub fn versions(&self) -> RangeInclusive<i16> {
        let valid = self.valid_versions.0.clone().expect("the API still exists");
        *valid.start()..=valid.end() - i16::from(self.latest_version_unstable)
    }

    pub fn is_flexible(&self, version: i16) -> bool {
        self.flexible_versions.has(version)
    }

    /// Fields that `value` lacks take their defaults, and those that `version` lacks are dropped.
    /// A field that no version has is a mistake, unless its object has the key `..`.
    pub fn encode(&self, version: i16, value: &Value, out: &mut Vec<u8>) {
        self.at(version).write_struct(&self.fields, value, out);
    }

    /// It refuses trailing bytes, unknown tags, and a null where the schema allows none.
    pub fn decode(&self, version: i16, mut bytes: &[u8]) -> Result<Value> {
        let value = self.at(version).read_struct(&self.fields, &mut bytes)?;
        ensure!(bytes.is_empty(), "{} bytes follow {value}", bytes.len());
        Ok(value)
    }

    fn at(&self, version: i16) -> Codec<'_> {
        Codec {
            message: self,
            version,
            flexible: self.is_flexible(version),
        }
    }
}

impl Field {
    fn tag(&self) -> Option<u64> {
        let tag = self.tag.as_ref()?;
        tag.as_u64().or_else(|| tag.as_str()?.parse().ok())
    }

    fn default_value(&self) -> Value {
        let given = self.default.as_ref().map(|value| match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        match (self.kind.as_str(), given.as_deref()) {
            (_, Some("null")) => Value::Null,
            ("string" | "bytes" | "records", text) => json!(text.unwrap_or("")),
            ("uuid", _) => json!(NO_ID),
            ("float64", _) => json!(0.0),
            ("bool", text) => json!(text == Some("true")),
            (_, Some("0x7fffffff")) => json!(i32::MAX),
            (kind, text) if width(kind).is_some() => {
                json!(text.map_or(0, |text| text.parse::<i64>().expect("a number")))
            }
            (kind, _) if kind.starts_with("[]") => json!([]),
            _ => json!({}),
        }
    }
}

fn width(kind: &str) -> Option<usize> {
    match kind {
        "int8" => Some(1),
        "int16" | "uint16" => Some(2),
        "int32" => Some(4),
        "int64" => Some(8),
        _ => None,
    }
}

struct Codec<'a> {
    message: &'a Message,
    version: i16,
    flexible: bool,
}

impl<'a> Codec<'a> {
    fn members(&self, field: &'a Field, kind: &str) -> &'a [Field] {
        let common = self.message.common_structs.iter().find(|s| s.name == kind);
        &common.unwrap_or(field).fields
    }

    fn present(&self, fields: &'a [Field]) -> impl Iterator<Item = &'a Field> {
        fields
            .iter()
            .filter(|field| field.versions.has(self.version))
    }

    fn write_struct(&self, fields: &'a [Field], value: &Value, out: &mut Vec<u8>) {
        let given = value
            .as_object()
            .unwrap_or_else(|| panic!("{value} is no object"));
        for name in given.keys().filter(|_| !given.contains_key("..")) {
            let known = fields.iter().any(|field| field.name == *name);
            assert!(known, "{} has no field {name}", self.message.name);
        }
        let mut tagged = BTreeMap::new();
        for field in self.present(fields) {
            match (field.tag(), given.get(&field.name)) {
                (None, Some(value)) => self.write(field, &field.kind, value, out),
                (None, None) => self.write(field, &field.kind, &field.default_value(), out),
                (Some(tag), Some(value)) => {
                    self.write(field, &field.kind, value, tagged.entry(tag).or_default());
                }
                (Some(_), None) => {}
            }
        }
        if self.flexible {
            put_varint(tagged.len() as u64, out);
            for (tag, bytes) in tagged {
                put_varint(tag, out);
                put_varint(bytes.len() as u64, out);
                out.extend(bytes);
            }
        }
    }

    fn write(&self, field: &'a Field, kind: &str, value: &Value, out: &mut Vec<u8>) {
        let is_blob = matches!(kind, "string" | "bytes" | "records");
        match (value, width(kind), kind.strip_prefix("[]")) {
            (Value::Number(n), Some(width), _) => out.put_int(n.as_i64().unwrap(), width),
            (Value::Number(n), ..) if kind == "float64" => out.put_f64(n.as_f64().unwrap()),
            (Value::Bool(flag), ..) if kind == "bool" => out.put_u8(u8::from(*flag)),
            (Value::String(id), ..) if kind == "uuid" => out.extend(hex::decode(id).unwrap()),
            (Value::String(text), ..) if is_blob => {
                let bytes = match kind {
                    "string" => text.clone().into_bytes(),
                    _ => hex::decode(text).unwrap(),
                };
                self.write_len(kind, bytes.len() as i64, out);
                out.extend(bytes);
            }
            (Value::Array(items), _, Some(item_kind)) => {
                self.write_len(kind, items.len() as i64, out);
                for item in items {
                    self.write(field, item_kind, item, out);
                }
            }
            (Value::Null, None, item) if is_blob || item.is_some() => self.write_len(kind, -1, out),
            (Value::Null, ..) if field.nullable_versions.has(self.version) => out.put_i8(-1),
            (Value::Object(_), None, None) => {
                if kind == field.kind && field.nullable_versions.has(self.version) {
                    out.put_i8(1);
                }
                self.write_struct(self.members(field, kind), value, out);
            }
            _ => panic!("{} is {kind}, not {value}", field.name),
        }
    }

    fn write_len(&self, kind: &str, len: i64, out: &mut Vec<u8>) {
        match kind {
            _ if self.flexible => put_varint((len + 1) as u64, out),
            "string" => out.put_int(len, 2),
            _ => out.put_int(len, 4),
        }
    }

    fn read_struct(&self, fields: &'a [Field], bytes: &mut &[u8]) -> Result<Value> {
        let mut value = Map::new();
        for field in self.present(fields).filter(|field| field.tag.is_none()) {
            let read = self.read(field, &field.kind, bytes);
            value.insert(field.name.clone(), read.context(field.name.clone())?);
        }
        for _ in 0..if self.flexible { varint(bytes)? } else { 0 } {
            let (tag, len) = (varint(bytes)?, varint(bytes)?);
            let field = self.present(fields).find(|field| field.tag() == Some(tag));
            let field = field.with_context(|| format!("tag {tag} is not in the schema"))?;
            let read = self.read(field, &field.kind, &mut take(bytes, len as usize)?)?;
            value.insert(field.name.clone(), read);
        }
        Ok(value.into())
    }

    fn read(&self, field: &'a Field, kind: &str, bytes: &mut &[u8]) -> Result<Value> {
        let nullable = kind == field.kind && field.nullable_versions.has(self.version);
        match (kind, width(kind)) {
            ("uint16", _) => return Ok(json!(bytes.try_get_u16()?)),
            (_, Some(width)) => return Ok(json!(take(bytes, width)?.get_int(width))),
            ("float64", _) => return Ok(json!(bytes.try_get_f64()?)),
            ("bool", _) => return Ok(json!(bytes.try_get_u8()? != 0)),
            ("uuid", _) => return Ok(json!(hex::encode(take(bytes, 16)?))),
            ("string" | "bytes" | "records", _) => {}
            _ if kind.starts_with("[]") => {}
            _ if nullable && bytes.try_get_i8()? < 0 => return Ok(Value::Null),
            _ => return self.read_struct(self.members(field, kind), bytes),
        }
        let Ok(len) = usize::try_from(self.read_len(kind, bytes)?) else {
            ensure!(nullable, "it is null");
            return Ok(Value::Null);
        };
        match kind {
            "string" => Ok(json!(str::from_utf8(take(bytes, len)?)?)),
            "bytes" => Ok(json!(hex::encode(take(bytes, len)?))),
            "records" => batch::describe(take(bytes, len)?),
            _ => (0..len)
                .map(|_| self.read(field, &kind[2..], bytes))
                .collect(),
        }
    }

    fn read_len(&self, kind: &str, bytes: &mut &[u8]) -> Result<i64> {
        Ok(match kind {
            _ if self.flexible => varint(bytes)? as i64 - 1,
            "string" => bytes.try_get_i16()?.into(),
            _ => bytes.try_get_i32()?.into(),
        })
    }
}

fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).context("the reply ends early")
}

/// Kafka's unsigned varint is Protobuf's.
fn varint(bytes: &mut &[u8]) -> Result<u64> {
    Ok(prost::encoding::decode_varint(bytes)?)
}
