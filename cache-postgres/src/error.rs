use std::time::Duration;

use pgwire_replication::PgWireError;

/// Why a feed could not start, or has not caught up. It never quotes a password or a row.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL, the feed's name, or a watched table or column cannot be used.
    #[error("invalid change feed: {0}")]
    Config(String),
    /// The database needs a change that the feed may not make, or should not make unasked.
    #[error("{cause}. To fix that, run:\n{sql}")]
    Setup {
        /// What is wrong.
        cause: String,
        /// The statements that fix it, one on each line.
        sql: String,
    },
    /// PostgreSQL could not be reached, or refused a statement.
    #[error("PostgreSQL failed: {message}")]
    Database {
        /// Its own words.
        message: String,
        /// Its SQLSTATE, if it answered.
        code: Option<String>,
    },
    /// The manager's store has not confirmed the feed's evictions.
    #[error("the cache's store has not confirmed the feed's evictions")]
    Unconfirmed,
    /// Earlier commits may not have been evicted yet.
    #[error("the change feed has not caught up after {limit:?}: {cause}")]
    TimedOut {
        /// How long it waited.
        limit: Duration,
        /// What is known of the reason.
        cause: String,
    },
}

/// The SQLSTATEs that the feed acts on.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Code {
    NoPrivilege,
    NoSuchObject,
    InUse,
    TooManyConnections,
    LimitReached,
    NotLocked,
}

impl Error {
    pub(crate) fn database(message: &impl ToString) -> Self {
        Self::Database { message: message.to_string(), code: None }
    }

    pub(crate) fn is(&self, wanted: Code) -> bool {
        let wanted = match wanted {
            Code::NoPrivilege => "42501",
            Code::NoSuchObject => "42704",
            Code::InUse => "55006",
            Code::TooManyConnections => "53300",
            Code::LimitReached => "53400",
            Code::NotLocked => "55P03",
        };
        matches!(self, Self::Database { code: Some(code), .. } if code == wanted)
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error() {
            Some(refusal) => Self::Database {
                message: refusal.message().to_owned(),
                code: refusal.code().map(String::from),
            },
            None => Self::database(&error),
        }
    }
}

impl From<PgWireError> for Error {
    fn from(error: PgWireError) -> Self {
        let PgWireError::Server(text) = &error else { return Self::database(&error) };
        match text.strip_suffix(')').and_then(|text| text.rsplit_once(" (SQLSTATE ")) {
            Some((message, code)) => {
                Self::Database { message: message.into(), code: Some(code.into()) }
            }
            None => Self::database(text),
        }
    }
}
