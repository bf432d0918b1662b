use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Pipeline, RedisResult, Value};

/// A connection to any topology. It lives on the runtime that made it.
#[derive(Clone)]
pub(crate) enum Connection {
    Single(MultiplexedConnection),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

impl Connection {
    /// Sends the commands together. A command that the server refuses gets an error as its answer.
    pub(crate) async fn send(&mut self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        match self {
            Self::Single(server) => server.req_packed_commands(commands, 0, commands.len()).await,
            // A cluster takes a pipeline only if all its keys share a slot.
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => {
                let answers = commands.cmd_iter().map(|command| {
                    let mut cluster = cluster.clone();
                    async move {
                        cluster.req_packed_command(command).await.or_else(|error| {
                            redis::ServerError::try_from(error).map(Value::ServerError)
                        })
                    }
                });
                futures_util::future::try_join_all(answers).await
            }
        }
    }

    pub(crate) fn is_single(&self) -> bool {
        matches!(self, Self::Single(_))
    }
}
