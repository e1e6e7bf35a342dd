//! Every process is counted once, under the right name, while it runs. These run on the host's
//! kernel and in each guest. A1 and the like number the faults that users of similar tools report.

mod counts;
mod lifecycle;
mod names;
mod run;
mod serve;
