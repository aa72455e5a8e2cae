# From the rounds that tests/bench/run records to rows of tab-separated cells.
def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def rounded($scale): . * $scale | round / $scale;

. as $rounds
| def values($link; $measure): [$rounds[] | select(.link == $link) | .[$measure]];
  def cell($link; $measure):
    values($link; $measure) as $own
    | values("floor"; $measure) as $floor
    | "\($own | median | rounded(10)) (\($own | min | rounded(10))-\($own | max | rounded(10)))",
      if $floor == [] then "-" else "x\(($own | median) / ($floor | median) | rounded(100))" end;

  ["Link", "TCP Gbit/s", " ", "64-byte kpps", " ", "Round trip us", " "],
  (reduce .[].link as $link ([]; if index([$link]) then . else . + [$link] end)
   | .[] | [., cell(.; "tcp", "udp", "rtt")])
| @tsv
