//! The stampede lab: five defences, one real Redis, four nodes, the same traffic.
//!
//! It takes about two minutes, prints its results, and draws them into `lab-output/`, or into the
//! folder that its argument names.

mod chart;
mod defence;
mod source;
mod traffic;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cache_tests::Redis;
use futures_util::future::try_join_all;

use self::defence::{Defence, Fleet};
use self::source::LOAD_TIME;
use self::traffic::{RATE, Run, SPAN};

const TTL: Duration = Duration::from_secs(3);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = PathBuf::from(std::env::args().nth(1).unwrap_or("lab-output".to_owned()));
    std::fs::create_dir_all(&folder)?;
    let redis = Redis::start();
    println!(
        "{RATE} requests/s for {SPAN:?} on 4 nodes; a load takes {LOAD_TIME:?}; the TTL is {TTL:?}"
    );

    for (keys, title, file) in [
        (1, "One hot key", "hot-key.svg"),
        (100, "100 keys filled at the same moment", "many-keys.svg"),
    ] {
        println!("\n{title}\n\n{}", Run::HEADER);
        let mut runs = Vec::new();
        for defence in Defence::ALL {
            let run = traffic::run(Fleet::start(defence, &redis).await?, keys).await?;
            println!("{}", run.row());
            runs.push(run);
        }
        chart::draw(&folder.join(file), title, &runs)?;
        println!("\nChart: {}", folder.join(file).display());
    }

    println!("\n100 cold keys, all asked for at once\n");
    let mut times = Vec::new();
    for defence in [Defence::NameLock, Defence::EntryLock] {
        let (fleet, start) = (Fleet::start(defence, &redis).await?, Instant::now());
        try_join_all((0..100).map(|key| fleet.get(key as usize, key))).await?;
        times.push(start.elapsed());
        println!("{:<20} {:>8.0?}", defence.name(), times[times.len() - 1]);
    }
    println!("The lock per entry finishes {:.0}× sooner.", times[0].div_duration_f64(times[1]));
    Ok(())
}
