//! Runs `wrk` on one hot product of the example service, whose binary the argument names.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use cache_tests::Redis;

fn main() {
    let (binary, redis) = (std::env::args().nth(1).unwrap(), Redis::start());
    let shared = ("REDIS_URL", redis.url());
    for (name, variables) in [
        ("no cache", vec![("CACHE__ENABLED", "false".to_owned())]),
        ("in-process", vec![]),
        ("Redis", vec![shared.clone()]),
        ("Redis with the near cache", vec![shared, ("CACHE__DEFAULTS__NEAR", "true".to_owned())]),
    ] {
        let mut command = Command::new(&binary);
        command
            .env_clear()
            .envs([("PORT", "0"), ("DATABASE", "target/catalogue.db")])
            .envs(variables);
        let mut service = command.stdout(Stdio::piped()).spawn().unwrap();
        let greeting =
            BufReader::new(service.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = format!("{}/products/7", greeting.trim_start_matches("listening on "));
        let report =
            Command::new("wrk").args(["-t1", "-c64", "-d5s", "--timeout", "10s", &url]).output();
        service.kill().and_then(|()| service.wait()).unwrap();
        let report = String::from_utf8(report.unwrap().stdout).unwrap();
        assert!(!report.contains("Non-2xx"), "{report}");
        let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:")).unwrap();
        println!("  {name:<38} {:>10} requests/s", rate.trim());
    }
}
