# Reads comparison rows: group, case, unit, peer, our figure and the peer's, between tabs.
BEGIN { FS = "\t" }

# How many times better ours is. Times are better when lower, and rates when higher.
function advantage() { return $3 ~ /^(ns|us|µs|ms|s)$/ ? $6 / $5 : $5 / $6 }

NF != 6 || $5 + 0 <= 0 || $6 + 0 <= 0 {
  printf "line %d is not a comparison: %s\n", NR, $0 > "/dev/stderr"
  exit 1
}
