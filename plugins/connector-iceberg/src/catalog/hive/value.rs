//! Thrift values by field number, so that fields which we do not know go back to the metastore unchanged.

use std::collections::BTreeMap;

use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol, TSetIdentifier, TType, field_id,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

const MOST_NESTING: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(Struct),
    List(TType, Vec<Value>),
    Set(TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Struct(pub BTreeMap<i16, Value>);

impl Struct {
    pub fn with(mut self, field: i16, value: impl Into<Value>) -> Self {
        self.0.insert(field, value.into());
        self
    }

    pub fn of(field: i16, value: impl Into<Value>) -> Self {
        Self::default().with(field, value)
    }

    pub fn text(&self, field: i16) -> Option<&str> {
        self.0.get(&field)?.text()
    }

    pub fn number(&self, field: i16) -> Option<i64> {
        match self.0.get(&field)? {
            Value::I32(number) => Some((*number).into()),
            Value::I64(number) => Some(*number),
            _ => None,
        }
    }

    pub fn child(&self, field: i16) -> Option<&Self> {
        self.0.get(&field)?.fields()
    }

    pub fn list(&self, field: i16) -> &[Value] {
        match self.0.get(&field) {
            Some(Value::List(_, items)) => items,
            _ => &[],
        }
    }

    pub fn text_map(&self, field: i16) -> BTreeMap<&str, &str> {
        let Some(Value::Map(_, _, entries)) = self.0.get(&field) else { return BTreeMap::new() };
        entries.iter().filter_map(|(key, value)| Some((key.text()?, value.text()?))).collect()
    }

    pub fn read(input: &mut impl TInputProtocol, depth: usize) -> thrift::Result<Self> {
        let mut fields = BTreeMap::new();
        loop {
            let field = input.read_field_begin()?;
            if field.field_type == TType::Stop {
                return Ok(Self(fields));
            }
            fields.insert(field_id(&field)?, Value::read(input, field.field_type, depth + 1)?);
        }
    }

    pub fn write(&self, output: &mut impl TOutputProtocol) -> thrift::Result<()> {
        for (id, value) in &self.0 {
            output.write_field_begin(&TFieldIdentifier { name: None, field_type: value.kind(), id: Some(*id) })?;
            value.write(output)?;
        }
        output.write_field_stop()
    }
}

/// The binary protocol marks neither the start of a struct nor the end of anything, so those calls are left out.
impl Value {
    pub fn structs(items: impl IntoIterator<Item = Struct>) -> Self {
        Self::List(TType::Struct, items.into_iter().map(Self::Struct).collect())
    }

    pub fn texts<'a>(items: impl IntoIterator<Item = &'a str>) -> Self {
        Self::List(TType::String, items.into_iter().map(Self::from).collect())
    }

    pub fn text_map<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self::Map(
            TType::String,
            TType::String,
            entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        )
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Bytes(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn fields(&self) -> Option<&Struct> {
        if let Self::Struct(fields) = self { Some(fields) } else { None }
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(..) => TType::List,
            Self::Set(..) => TType::Set,
            Self::Map(..) => TType::Map,
        }
    }

    fn read(input: &mut impl TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        if depth > MOST_NESTING {
            return Err(new_protocol_error(ProtocolErrorKind::DepthLimit, "values are nested too deeply"));
        }
        let items = |input: &mut _, kind, size| -> thrift::Result<Vec<Self>> {
            (0..size).map(|_| Self::read(input, kind, depth + 1)).collect()
        };
        Ok(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::I8(input.read_i8()?),
            TType::I16 => Self::I16(input.read_i16()?),
            TType::I32 => Self::I32(input.read_i32()?),
            TType::I64 => Self::I64(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct => Self::Struct(Struct::read(input, depth)?),
            TType::List => {
                let TListIdentifier { element_type, size } = input.read_list_begin()?;
                Self::List(element_type, items(input, element_type, size)?)
            }
            TType::Set => {
                let TSetIdentifier { element_type, size } = input.read_set_begin()?;
                Self::Set(element_type, items(input, element_type, size)?)
            }
            TType::Map => {
                let TMapIdentifier { key_type, value_type, size } = input.read_map_begin()?;
                let (key, value) = (key_type.unwrap_or(TType::String), value_type.unwrap_or(TType::String));
                let entry = |_| Ok((Self::read(input, key, depth + 1)?, Self::read(input, value, depth + 1)?));
                Self::Map(key, value, (0..size).map(entry).collect::<thrift::Result<_>>()?)
            }
            other => {
                return Err(new_protocol_error(ProtocolErrorKind::InvalidData, format!("a value of type {other}")));
            }
        })
    }

    fn write(&self, output: &mut impl TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => output.write_bool(*value),
            Self::I8(value) => output.write_i8(*value),
            Self::I16(value) => output.write_i16(*value),
            Self::I32(value) => output.write_i32(*value),
            Self::I64(value) => output.write_i64(*value),
            Self::Double(value) => output.write_double(*value),
            Self::Bytes(value) => output.write_bytes(value),
            Self::Struct(fields) => fields.write(output),
            // A set begins as a list does.
            Self::List(kind, items) | Self::Set(kind, items) => {
                output.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(output))
            }
            Self::Map(key, value, entries) => {
                output.write_map_begin(&TMapIdentifier::new(*key, *value, entries.len() as i32))?;
                entries.iter().try_for_each(|(key, value)| key.write(output).and_then(|()| value.write(output)))
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<Struct> for Value {
    fn from(fields: Struct) -> Self {
        Self::Struct(fields)
    }
}

#[cfg(test)]
mod tests {
    use thrift::protocol::{TBinaryInputProtocol, TBinaryOutputProtocol};

    use super::*;

    fn read(bytes: &[u8]) -> thrift::Result<Struct> {
        Struct::read(&mut TBinaryInputProtocol::new(bytes, true), 0)
    }

    #[test]
    fn every_kind_of_field_survives_and_a_cut_reply_is_an_error() {
        let scalars =
            [Value::Bool(true), Value::I8(-1), Value::I16(2), Value::I32(3), Value::I64(4), Value::Double(0.5)];
        let whole = Struct((20..).zip(scalars).collect())
            .with(1, Value::Bytes(vec![0xff, 0]))
            .with(2, Value::structs([Struct::of(7, Value::text_map([("a", "b")]))]))
            .with(3, Value::Set(TType::I32, vec![Value::I32(9)]))
            .with(4, Value::Map(TType::List, TType::I64, Vec::new()));
        let mut bytes = Vec::new();
        whole.write(&mut TBinaryOutputProtocol::new(&mut bytes, true)).unwrap();
        assert_eq!(read(&bytes).unwrap(), whole);
        assert!((0..bytes.len()).all(|length| read(&bytes[..length]).is_err()));
        assert!(read(&[12, 0, 1].repeat(100_000)).is_err());
    }
}
