//! The message types that stand for one value.

use frazil_core::schema::ColumnType;
use prost_reflect::{DynamicMessage, FieldDescriptor, MapKey, MessageDescriptor, Value};

use crate::value::{Fit, Logical, Misfit, Scalar, Unit, number, time};

pub(super) enum Known {
    Timestamp,
    Date,
    TimeOfDay,
    Decimal,
    /// A scalar that may be absent, in this field.
    Wrapper(FieldDescriptor),
    /// `Struct`, `Value` or `ListValue`, which are JSON.
    Json,
}

impl Known {
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        Some(match message.full_name() {
            "google.protobuf.Timestamp" => Self::Timestamp,
            "google.type.Date" => Self::Date,
            "google.type.TimeOfDay" => Self::TimeOfDay,
            "confluent.type.Decimal" => Self::Decimal,
            "google.protobuf.Struct" | "google.protobuf.Value" | "google.protobuf.ListValue" => Self::Json,
            name if name.starts_with("google.protobuf.") && name.ends_with("Value") => {
                Self::Wrapper(message.get_field_by_name("value")?)
            }
            _ => return None,
        })
    }

    /// The value of a timestamp, date, time or decimal.
    pub fn read(&self, message: &DynamicMessage) -> Fit<Scalar<'static>> {
        let field = |number| message.get_field_by_number(number).ok_or(Misfit::Type);
        let integer = |number| match *field(number)? {
            Value::I32(value) => Ok(i64::from(value)),
            Value::I64(value) => Ok(value),
            _ => Err(Misfit::Type),
        };
        let micros =
            |seconds, nanos: i64| Unit::Seconds.to_micros(seconds)?.checked_add(nanos / 1000).ok_or(Misfit::Range);
        Ok(match self {
            Self::Timestamp => Scalar::Timestamp { micros: micros(integer(1)?, integer(2)?)?, zoned: true },
            Self::Date => Scalar::Date(
                time::days_from_civil(integer(1)? as i32, integer(2)? as u32, integer(3)? as u32)
                    .ok_or(Misfit::Range)?,
            ),
            Self::TimeOfDay => {
                let seconds = integer(1)? * 3600 + integer(2)? * 60 + integer(3)?;
                Scalar::Time(time::time_of_day(micros(seconds, integer(4)?)?, Unit::Microseconds)?)
            }
            Self::Decimal => {
                let digits = field(1)?
                    .as_bytes()
                    .filter(|bytes| !bytes.is_empty())
                    .map_or(Ok(0), |bytes| number::from_signed_bytes(bytes))?;
                Scalar::Decimal(digits, integer(3)? as i32)
            }
            Self::Wrapper(_) | Self::Json => return Err(Misfit::Type),
        })
    }

    /// The fields, from number 1 on, of a timestamp, date, time or decimal.
    pub fn fields(&self, value: Scalar<'_>) -> Fit<Vec<Value>> {
        let split =
            |micros: i64| (micros.div_euclid(1_000_000), Value::I32(micros.rem_euclid(1_000_000) as i32 * 1000));
        Ok(match self {
            Self::Timestamp => {
                let (seconds, nanos) = split(value.timestamp(None)?);
                vec![Value::I64(seconds), nanos]
            }
            Self::Date => {
                let (year, month, day) = time::civil_from_days(value.date()?.into())?;
                [year, month as i32, day as i32].map(Value::I32).into()
            }
            Self::TimeOfDay => {
                let (seconds, nanos) = split(value.time(None)?);
                let clock = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|part| Value::I32(part as i32));
                clock.into_iter().chain([nanos]).collect()
            }
            Self::Decimal => {
                let (digits, scale) = value.exact()?;
                let precision = digits.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                vec![Value::Bytes(number::to_signed_bytes(digits).into()), Value::U32(precision), Value::I32(scale)]
            }
            Self::Wrapper(_) | Self::Json => return Err(Misfit::Type),
        })
    }
}

/// A decimal's type, if the field's `confluent.field_meta` states it.
pub(super) fn decimal_type(field: &FieldDescriptor) -> Option<ColumnType> {
    let options = field.options();
    let (_, meta) = options.extensions().find(|(extension, _)| extension.full_name() == "confluent.field_meta")?;
    let parameters = meta.as_message()?.get_field_by_name("params")?;
    let parameter =
        |name: &str| parameters.as_map()?.get(&MapKey::String(name.to_owned()))?.as_str()?.parse::<u8>().ok();
    Some(
        Logical::Decimal { precision: parameter("precision").unwrap_or(38).into(), scale: parameter("scale")?.into() }
            .column_type(),
    )
}

/// Files that a registered schema may import without a reference.
pub(super) fn source(name: &str) -> Option<&'static str> {
    Some(match name {
        "confluent/meta.proto" => {
            r#"syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
            message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
            extend google.protobuf.FileOptions { Meta file_meta = 1088; }
            extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
            extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
            extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
            extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#
        }
        "confluent/type/decimal.proto" | "confluent/types/decimal.proto" => {
            r#"syntax = "proto3"; package confluent.type;
            message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"#
        }
        "google/type/date.proto" => {
            r#"syntax = "proto3"; package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"#
        }
        "google/type/timeofday.proto" => {
            r#"syntax = "proto3"; package google.type;
            message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"#
        }
        "google/type/money.proto" => {
            r#"syntax = "proto3"; package google.type;
            message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"#
        }
        "google/type/datetime.proto" => {
            r#"syntax = "proto3"; package google.type; import "google/protobuf/duration.proto";
            message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5;
              int32 seconds = 6; int32 nanos = 7;
              oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }
            message TimeZone { string id = 1; string version = 2; }"#
        }
        "google/type/decimal.proto" => {
            r#"syntax = "proto3"; package google.type; message Decimal { string value = 1; }"#
        }
        "google/type/dayofweek.proto" => {
            r#"syntax = "proto3"; package google.type; enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1;
            TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }"#
        }
        "google/type/interval.proto" => {
            r#"syntax = "proto3"; package google.type; import "google/protobuf/timestamp.proto";
            message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#
        }
        "google/type/postal_address.proto" => {
            r#"syntax = "proto3"; package google.type;
            message PostalAddress { int32 revision = 1; string region_code = 2; string language_code = 3;
              string postal_code = 4; string sorting_code = 5; string administrative_area = 6; string locality = 7;
              string sublocality = 8; repeated string address_lines = 9; repeated string recipients = 10;
              string organization = 11; }"#
        }
        "google/type/latlng.proto" => {
            r#"syntax = "proto3"; package google.type; message LatLng { double latitude = 1; double longitude = 2; }"#
        }
        _ => return None,
    })
}
