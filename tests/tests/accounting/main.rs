//! Every process is counted once, under the right name, while it runs. These run on the host's
//! kernel and in each guest.

mod counts;
mod lifecycle;
mod names;
mod odd_hosts;
mod run;
mod serve;
