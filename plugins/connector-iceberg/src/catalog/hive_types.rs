//! Iceberg's types as Hive and Glue spell them. Engines show these, but read by the table's own schema.

use iceberg::spec::{PrimitiveType, Type};

pub fn name(of: &Type) -> String {
    match of {
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Primitive(primitive) => primitive_name(primitive).to_owned(),
        Type::List(list) => format!("array<{}>", name(&list.element_field.field_type)),
        Type::Map(map) => format!("map<{},{}>", name(&map.key_field.field_type), name(&map.value_field.field_type)),
        Type::Struct(row) => {
            let fields = row.fields().iter().map(|field| format!("{}:{}", field.name, name(&field.field_type)));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        _ => "string".to_owned(),
    }
}

fn primitive_name(of: &PrimitiveType) -> &'static str {
    use PrimitiveType::*;
    match of {
        Boolean => "boolean",
        Int => "int",
        Long => "bigint",
        Float => "float",
        Double => "double",
        Date => "date",
        Timestamp | Timestamptz | TimestampNs | TimestamptzNs => "timestamp",
        Fixed(_) | Binary => "binary",
        _ => "string",
    }
}
