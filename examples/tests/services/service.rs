use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use cache_tests::Running;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Service {
    pub(crate) process: Running,
    url: String,
    agent: ureq::Agent,
}

impl Service {
    pub(crate) fn command(program: &str, folder: &TempDir, variables: &[(&str, &str)]) -> Command {
        let mut command = Command::new(program);
        command.current_dir(folder).env_clear().env("PORT", "0").envs(variables.iter().copied());
        command
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut process = Running::spawn(command.stdout(Stdio::piped()));
        let greeting =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        Self { process, url: greeting.strip_prefix("listening on ").unwrap().to_owned(), agent }
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        self.try_send(method, path, body).unwrap()
    }

    pub(crate) fn try_send(
        &self,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Result<(u16, String), ureq::Error> {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("content-type", "application/json");
        let mut response = match body {
            Value::Null => self.agent.run(request.body(())?),
            body => self.agent.run(request.body(body.to_string())?),
        }?;
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    }

    pub(crate) fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.send("GET", path, &Value::Null).1).unwrap()
    }
}
