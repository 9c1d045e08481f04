//! From `.proto` text or descriptors to message types and their columns.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use frazil_core::schema::{Column, ColumnType};
use frazil_core::{Error, Result, suggest};
use prost_reflect::{DescriptorPool, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::known::{self, Known};
use crate::growth::Derivable;
use crate::registry::Source;

const MAIN_FILE: &str = "schema.proto";
const NAME_OPTION: &str = "protobuf_message_name";

/// Imports come from the schema's references and from the files that every registry knows, never from the disk.
struct Imports(HashMap<String, String>);

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Some(text) = self.0.get(name).map(String::as_str).or_else(|| known::source(name)) else {
            return GoogleFileResolver::new().open_file(name);
        };
        // Clients register a descriptor in base64, and some registries hand it back as it came.
        let Ok(mut descriptor) = BASE64_STANDARD.decode(text) else {
            return File::from_source(name, text.trim_start_matches('\u{feff}'));
        };
        // A field that comes again replaces the first: this names the file as its importer does.
        prost::encoding::string::encode(1, &name.to_owned(), &mut descriptor);
        File::decode_file_descriptor_proto(&descriptor[..]).map_err(protox::Error::new)
    }
}

pub(crate) fn compile(source: &Source) -> Result<FileDescriptor> {
    let mut files: HashMap<_, _> = source.references.iter().cloned().collect();
    files.insert(MAIN_FILE.to_owned(), source.text.clone());
    let mut compiler = protox::Compiler::with_file_resolver(Imports(files));
    // Only the debug form has the line and column.
    let invalid = |error| Error::config(format!("the Protobuf schema is not valid: {error:?}"));
    let pool = compiler.open_file(MAIN_FILE).map_err(invalid)?.descriptor_pool();
    pool.get_file_by_name(MAIN_FILE).ok_or_else(|| Error::other("the Protobuf compiler gave no file"))
}

/// The last file of a descriptor set, which is the one that `protoc` was given.
pub(crate) fn load_descriptors(path: &str) -> Result<FileDescriptor> {
    let unusable = |cause: String| {
        Error::config(format!("the descriptor file {path}: {cause}"))
            .option("protobuf_descriptor_file")
            .hint("make it with `protoc --include_imports --descriptor_set_out=FILE`")
    };
    let bytes = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let pool = DescriptorPool::decode(&bytes[..]).map_err(|error| unusable(error.to_string()))?;
    pool.files().last().ok_or_else(|| unusable("it is empty".to_owned()))
}

/// The message with this full or short name or, with no name, the file's only one.
pub(crate) fn message_named(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let pool = file.parent_pool();
    let own: Vec<_> = file.messages().collect();
    let mut candidates = match name {
        Some(name) => match pool
            .get_message_by_name(name)
            .or_else(|| own.iter().find(|own| own.name() == name).cloned())
        {
            Some(exact) => vec![exact],
            None => pool.all_messages().filter(|message| message.full_name().ends_with(&format!(".{name}"))).collect(),
        },
        None => own.clone(),
    };
    if let (Some(only), []) = (candidates.pop(), &candidates[..]) {
        return Ok(only);
    }
    let names: Vec<_> = own.iter().map(MessageDescriptor::full_name).collect();
    let hint = match name.and_then(|name| suggest(name, own.iter().map(MessageDescriptor::name))) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("its messages are: {}", names.join(", ")),
    };
    let error = match name {
        Some(name) => Error::config(format!("the Protobuf schema has no single message `{name}`")),
        None => Error::config(format!("the Protobuf schema needs `{NAME_OPTION}`")),
    };
    Err(error.option(NAME_OPTION).hint(hint))
}

pub(super) fn columns(message: &MessageDescriptor) -> Result<Vec<Column>> {
    Ok(if let ColumnType::Row(columns) = row_type(message, &mut Derivable::new())? { columns } else { Vec::new() })
}

fn row_type(message: &MessageDescriptor, within: &mut Derivable<MessageDescriptor>) -> Result<ColumnType> {
    within.nest(message.clone(), |within| {
        let columns = message.fields().map(|field| Ok(Column::new(field.name(), column_type(&field, within)?)));
        columns.collect::<Result<_>>().map(ColumnType::Row)
    })
}

fn column_type(field: &FieldDescriptor, within: &mut Derivable<MessageDescriptor>) -> Result<ColumnType> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => within.deepen(|within| {
            let key = item_type(&entry.map_entry_key_field(), within)?;
            Ok(ColumnType::Map { key: key.into(), value: item_type(&entry.map_entry_value_field(), within)?.into() })
        }),
        _ if field.is_list() => within.deepen(|within| Ok(ColumnType::Array(item_type(field, within)?.into()))),
        _ => item_type(field, within),
    }
}

fn item_type(field: &FieldDescriptor, within: &mut Derivable<MessageDescriptor>) -> Result<ColumnType> {
    Ok(match field.kind() {
        Kind::Bool => ColumnType::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => ColumnType::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => ColumnType::Bigint,
        Kind::Uint64 | Kind::Fixed64 => ColumnType::Decimal { precision: 20, scale: 0 },
        Kind::Float => ColumnType::Float,
        Kind::Double => ColumnType::Double,
        Kind::Bytes => ColumnType::Bytes,
        Kind::String | Kind::Enum(_) => ColumnType::String,
        Kind::Message(message) => match Known::of(&message) {
            Some(Known::Timestamp) => ColumnType::TimestampTz,
            Some(Known::Date) => ColumnType::Date,
            Some(Known::TimeOfDay) => ColumnType::Time,
            Some(Known::Decimal) => known::decimal_type(field).unwrap_or(ColumnType::String),
            Some(Known::Wrapper(inner)) => item_type(&inner, within)?,
            Some(Known::Json) => ColumnType::String,
            None => row_type(&message, within)?,
        },
    })
}
