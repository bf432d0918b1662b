//! Messages that a writer publishes to itself. One comes back after all that its server sent before.

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Debug, Default)]
pub(crate) struct Echoes(Mutex<HashMap<Vec<u8>, oneshot::Sender<()>>>);

impl Echoes {
    /// A new message, and what tells of its return.
    pub(crate) fn expect(&self) -> (Vec<u8>, oneshot::Receiver<()>) {
        let (message, (sender, returned)) =
            (format!("E{:016x}", rand::random::<u64>()).into_bytes(), oneshot::channel());
        let mut expected = self.0.lock();
        expected.retain(|_, sender| !sender.is_closed());
        expected.insert(message.clone(), sender);
        (message, returned)
    }

    pub(crate) fn hear(&self, message: &[u8]) {
        if let Some(sender) = self.0.lock().remove(message) {
            let _ = sender.send(());
        }
    }
}
