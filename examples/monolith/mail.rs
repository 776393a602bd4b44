//! Calls a mail service, for which a channel stands in.

use serde::{Deserialize, Serialize};
use stormbox::sql::sqlx::SqliteConnection;
use stormbox::{Failure, Handler, Message, Received};
use tokio::sync::mpsc::UnboundedSender;

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "mail", kind = "mail.requested")]
pub struct Mail {
    pub text: String,
}

/// No transaction can undo a mail, so a crash may repeat the call. The key tells the service.
pub fn sender(service: UnboundedSender<String>) -> Handler<SqliteConnection> {
    Handler::without_transaction(async move |mail: Received<Mail>| {
        let request = format!("{} (Idempotency-Key: {})", mail.text, mail.idempotency_key());
        service.send(request).map_err(Failure::unavailable)
    })
}
