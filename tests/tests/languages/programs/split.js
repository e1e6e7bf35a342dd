// split.js SECONDS
function count(rounds) {
  let sum = 0;
  for (let n = 0; n < rounds; n++) sum = (sum * 31 + n) % 1000003;
  return sum;
}

for (const end = Date.now() + 1000 * process.argv[2]; Date.now() < end; ) count(1e6);
