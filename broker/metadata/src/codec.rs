//! Protocol Buffers for plain Rust types.
//!
//! prost's derive knows neither newtypes nor enums with named fields, so each type would have to be
//! written twice and converted both ways. Here a type is written once, and [`protobuf!`] gives its
//! fields their tags. A reader skips fields that it does not know and refuses variants that it does
//! not know, so a new field must be optional, and a new variant needs a new format version.
//!
//! [`protobuf!`]: crate::protobuf

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use ottla_wire::ErrorCode;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use uuid::Uuid;

/// Bytes that are not the message that was expected.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Framing(#[from] prost::DecodeError),
    #[error("a field is cut short, out of range or of the wrong type")]
    Invalid,
    #[error("the field {0} is missing")]
    Missing(&'static str),
    #[error("this release does not know this kind of {0}")]
    Unknown(&'static str),
}

/// A whole message.
pub trait Encoded: Sized {
    fn write(&self, out: &mut Vec<u8>);

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError>;

    fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        self.write(&mut out);
        out.into()
    }
}

/// What can be a field of a message.
pub trait Field: Sized {
    fn put(&self, tag: u32, out: &mut Vec<u8>);

    /// Reads one occurrence of the field. `so_far` is what the earlier ones gave.
    fn merge(so_far: Option<Self>, value: Value<'_>) -> Result<Self, DecodeError>;

    /// What it means that the field does not occur, if that is allowed.
    fn absent() -> Option<Self> {
        None
    }
}

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Takes the next field, with its tag, off the front of a message.
    pub fn next(message: &mut &'a [u8]) -> Result<Option<(u32, Self)>, DecodeError> {
        if message.is_empty() {
            return Ok(None);
        }
        let (tag, kind) = decode_key(message)?;
        let number = decode_varint(message)?;
        let value = match kind {
            WireType::Varint => Some(Self::Number(number)),
            WireType::LengthDelimited => (usize::try_from(number).ok())
                .and_then(|length| message.split_off(..length))
                .map(Self::Bytes),
            _ => None,
        };
        Ok(Some((tag, value.ok_or(DecodeError::Invalid)?)))
    }

    pub fn bytes(self) -> Result<&'a [u8], DecodeError> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err(DecodeError::Invalid),
        }
    }

    fn number(self) -> Result<u64, DecodeError> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Bytes(_) => Err(DecodeError::Invalid),
        }
    }
}

/// Writes a field whose content `write` gives.
pub fn put_nested(tag: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    encode_key(tag, WireType::LengthDelimited, out);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    encode_varint(length as u64, out);
    let prefix = out.len() - start - length;
    out[start..].rotate_right(prefix);
}

/// Gives a type's fields, or an enum's variants and their fields, their tags.
///
/// ```text
/// protobuf!(struct Listener { 1: name, 2: host });
/// protobuf!(enum Shape { 1: Empty {}, 2: Circle { 1: radius }, 3: Tuple { 1: 0 as x } });
/// protobuf!(newtype NodeId, Offset);
/// ```
#[macro_export]
macro_rules! protobuf {
    (newtype $($name:ty),+) => {$(
        impl $crate::codec::Field for $name {
            fn put(&self, tag: u32, out: &mut Vec<u8>) {
                $crate::codec::Field::put(&self.0, tag, out);
            }

            fn merge(
                _: Option<Self>,
                value: $crate::codec::Value<'_>,
            ) -> Result<Self, $crate::codec::DecodeError> {
                $crate::codec::Field::merge(None, value).map(Self)
            }
        }
    )+};
    (struct $name:ident { $($tag:literal: $field:ident),* $(,)? }) => {
        impl $crate::codec::Encoded for $name {
            fn write(&self, out: &mut Vec<u8>) {
                $($crate::codec::Field::put(&self.$field, $tag, out);)*
            }

            fn decode(bytes: &[u8]) -> Result<Self, $crate::codec::DecodeError> {
                $crate::protobuf!(@read bytes, $($tag: $field),*);
                Ok(Self { $($field),* })
            }
        }
    };
    (enum $name:ident {
        $($kind:literal: $variant:ident {
            $($tag:literal: $field:tt $(as $alias:ident)?),* $(,)?
        }),* $(,)?
    }) => {
        impl $crate::codec::Encoded for $name {
            fn write(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant { $($field $(: $alias)?),* } => {
                        $crate::codec::put_nested($kind, out, |_out| {$(
                            let field = $crate::protobuf!(@name $field $($alias)?);
                            $crate::codec::Field::put(field, $tag, _out);
                        )*});
                    }
                )*}
            }

            fn decode(mut bytes: &[u8]) -> Result<Self, $crate::codec::DecodeError> {
                match $crate::codec::Value::next(&mut bytes)? {
                    $(Some(($kind, value)) => {
                        $crate::protobuf!(@read value.bytes()?, $($tag: $field $($alias)?),*);
                        Ok(Self::$variant { $($field $(: $alias)?),* })
                    })*
                    _ => Err($crate::codec::DecodeError::Unknown(stringify!($name))),
                }
            }
        }
    };
    (@name $field:ident) => { $field };
    (@name $position:tt $alias:ident) => { $alias };
    (@read $bytes:expr, $($tag:literal: $position:literal $field:ident),+) => {
        $crate::protobuf!(@read $bytes, $($tag: $field),+);
    };
    (@read $bytes:expr, $($tag:literal: $field:ident),*) => {
        let mut rest: &[u8] = $bytes;
        $(let mut $field = None;)*
        while let Some((_tag, _value)) = $crate::codec::Value::next(&mut rest)? {
            $(if _tag == $tag {
                $field = Some($crate::codec::Field::merge($field, _value)?);
            })*
        }
        $(let $field = $field
            .or_else($crate::codec::Field::absent)
            .ok_or($crate::codec::DecodeError::Missing(stringify!($field)))?;)*
    };
}

impl<T: Encoded> Field for T {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        put_nested(tag, out, |out| self.write(out));
    }

    fn merge(_: Option<Self>, value: Value<'_>) -> Result<Self, DecodeError> {
        Self::decode(value.bytes()?)
    }
}

impl<T: Encoded> Encoded for Box<T> {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        T::decode(bytes).map(Box::new)
    }
}

/// A pair is a message of two fields, as an entry of a map is.
impl<A: Field, B: Field> Encoded for (A, B) {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.put(1, out);
        self.1.put(2, out);
    }

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        protobuf!(@read bytes, 1: first, 2: second);
        Ok((first, second))
    }
}

/// Integers, each by way of the 64-bit type of its sign.
macro_rules! integers {
    ($($name:ty as $wide:ty),+) => {$(
        impl Field for $name {
            fn put(&self, tag: u32, out: &mut Vec<u8>) {
                encode_key(tag, WireType::Varint, out);
                encode_varint(<$wide>::from(*self) as u64, out);
            }

            fn merge(_: Option<Self>, value: Value<'_>) -> Result<Self, DecodeError> {
                Self::try_from(value.number()? as $wide).map_err(|_| DecodeError::Invalid)
            }
        }
    )+};
}

integers!(
    u16 as u64, u32 as u64, u64 as u64, i16 as i64, i32 as i64, i64 as i64
);

impl Field for bool {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        u64::from(*self).put(tag, out);
    }

    fn merge(_: Option<Self>, value: Value<'_>) -> Result<Self, DecodeError> {
        Ok(value.number()? != 0)
    }
}

impl Field for ErrorCode {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        self.code().put(tag, out);
    }

    fn merge(_: Option<Self>, value: Value<'_>) -> Result<Self, DecodeError> {
        Self::try_from_code(i16::merge(None, value)?).ok_or(DecodeError::Invalid)
    }
}

/// Types that are a run of bytes, each with the way to them and the way back.
macro_rules! byte_strings {
    ($($name:ty: $to:ident, $from:expr;)+) => {$(
        impl Encoded for $name {
            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.$to());
            }

            fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
                $from(bytes).ok_or(DecodeError::Invalid)
            }
        }
    )+};
}

byte_strings! {
    String: as_bytes, |bytes| str::from_utf8(bytes).ok().map(String::from);
    Arc<str>: as_bytes, |bytes| str::from_utf8(bytes).ok().map(Arc::from);
    Bytes: as_ref, |bytes| Some(Bytes::copy_from_slice(bytes));
    Uuid: as_bytes, |bytes| Uuid::from_slice(bytes).ok();
}

/// Types that hold any number of items, each of which is one occurrence of the field.
macro_rules! collections {
    ($($name:ident $(+ $bound:ident)?: $add:ident;)+) => {$(
        impl<T: Field $(+ $bound)?> Field for $name<T> {
            fn put(&self, tag: u32, out: &mut Vec<u8>) {
                self.iter().for_each(|item| item.put(tag, out));
            }

            fn merge(so_far: Option<Self>, value: Value<'_>) -> Result<Self, DecodeError> {
                let mut all = so_far.unwrap_or_default();
                all.$add(T::merge(None, value)?);
                Ok(all)
            }

            fn absent() -> Option<Self> {
                Some(Self::default())
            }
        }
    )+};
}

collections! {
    Option: replace;
    Vec: push;
    BTreeSet + Ord: insert;
}

impl<K: Field + Ord, V: Field> Field for BTreeMap<K, V> {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        for (key, value) in self {
            put_nested(tag, out, |out| {
                key.put(1, out);
                value.put(2, out);
            });
        }
    }

    fn merge(so_far: Option<Self>, value: Value<'_>) -> Result<Self, DecodeError> {
        let mut all = so_far.unwrap_or_default();
        let (key, value) = Field::merge(None, value)?;
        all.insert(key, value);
        Ok(all)
    }

    fn absent() -> Option<Self> {
        Some(Self::new())
    }
}
