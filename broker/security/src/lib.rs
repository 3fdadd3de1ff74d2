//! Who a client is, what it may do, and how fast.
//!
//! [`Sasl`] authenticates a connection, [`Caller`] answers what its ACLs allow, [`guard`] applies
//! that to a whole request, and [`Meters`] keeps the quotas. All of it reads the metadata, and none
//! of it touches a socket, a file or a clock. TLS is the driver's.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod audit;
mod caller;
mod guard;
mod names;
mod protected;
mod quota;
mod sasl;
pub mod scram;
#[cfg(test)]
mod tests;

pub use audit::Audit;
pub use caller::Caller;
pub use guard::{Amendment, GuardError, Verdict, guard, is_guarded};
pub use protected::Protected;
pub use quota::{Allowance, Direction, Meters};
pub use sasl::{Authenticator, Sasl, SaslError, Step};
