//! Libraries' errors as Frazil's.

use std::error::Error as StdError;

use frazil_core::{Error, Result};

/// An error with its causes, which libraries often leave out of their own message.
pub fn with_causes(error: &dyn StdError) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// For calls into the Iceberg, Parquet and Avro libraries, which fail only on bad data.
pub trait OrInvalid<T> {
    /// An error of ours that the library only carried, such as a storage outage, comes back unchanged.
    fn or_invalid(self) -> Result<T>;
}

impl<T, E: StdError + 'static> OrInvalid<T> for Result<T, E> {
    fn or_invalid(self) -> Result<T> {
        self.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn StdError), |cause| (*cause).source());
            let ours = causes.into_iter().find_map(|cause| {
                let carried =
                    cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()?.downcast_ref::<Error>());
                carried.or(cause.downcast_ref::<Error>())
            });
            ours.cloned().unwrap_or_else(|| Error::data(with_causes(&error)))
        })
    }
}
