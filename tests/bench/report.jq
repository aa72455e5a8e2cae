# Tables and a chart from the rounds that tests/bench/run records. A table's cells have tabs between.
def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def rounded($scale): . * $scale | round / $scale;
def spread($scale): "\(median | rounded($scale)) (\(min | rounded($scale))-\(max | rounded($scale)))";
def spread: spread(10);
def ratio_to($base): if $base == [] or ($base | median) == 0 then "-" else "x\(median / ($base | median) | rounded(100))" end;

def links: reduce .[].link as $link ([]; if index([$link]) then . else . + [$link] end);
def values($link; $measure): [.[] | select(.link == $link) | .[$measure]];

def table:
  ["Link", "TCP Gbit/s", " ", "32 streams", " ", "64-byte kpps", " ", "Round trip us", " "],
  (links[] as $link
   | [$link, (("tcp", "streams", "udp", "rtt") as $measure
              | values("floor"; $measure) as $floor
              | values($link; $measure) | spread, ratio_to($floor))])
  | @tsv;

def runs_table:
  ["Mode", "Split by the kernel", "Split by ipoibd (default)", " ",
   "And rx-udp-gro-forwarding on", " "],
  (links[] as $mode
   | values($mode; "off") as $kernel
   | [$mode, ($kernel | spread),
      (("on", "merged") as $measure | values($mode; $measure) | spread, ratio_to($kernel))])
  | @tsv;

# A row for each case, and a column for each of its figures that is a number.
def figures_table:
  (map(to_entries[] | select(.value | type == "number").key) | reduce .[] as $key ([]; . - [$key] + [$key]))
    as $figures
  | [" ", $figures[]],
    (links[] as $link | [$link, ($figures[] as $figure | values($link; $figure) | spread(100))])
  | @tsv;

def shares_table:
  [" ", range(1; 13)],
  (links[] as $link | [$link, (values($link; "shares") | transpose[] | median | rounded(10))])
  | @tsv;

def guest_table:
  ["Mode", "Figure", "ib_ipoib", "ipoibd", " "],
  (("datagram", "connected") as $mode
   | ({between_two: "One stream between two of a kind, Mbit/s"},
      {streams: "16 streams to a kernel peer, Mbit/s"}, {ping: "Mean ping beside those, ms"},
      {lost: "Pings lost of 30"}
      | to_entries[]) as $figure
   | values("kernel \($mode)"; $figure.key) as $kernel
   | [$mode, $figure.value, ($kernel | spread),
      (values("ours \($mode)"; $figure.key) | spread, ratio_to($kernel))])
  | @tsv;

# From Google Benchmark's output.
def engine_table:
  ["Case", "Million packets a second", "Gbit/s", " "],
  ([.benchmarks[] | select(.run_type == "iteration")] | group_by(.run_name)[]
   | [.[0].run_name, (map(.packets / 1e6) | spread(100)), (map(.bits / 1e9) | spread),
      (map(.cost_against_10 // empty) | if . == [] then " " else "\(spread(100)) x the cost with 10" end)])
  | @tsv;

def panel($x; $measure; $title):
  ([links[] as $link | values($link; $measure) | max] | max) as $largest
  | "<text x='\($x)' y='22' font-weight='bold'>\($title)</text>",
    (. as $rounds | links | to_entries[] | (36 + 30 * .key) as $y | .value as $link
     | ($rounds | values($link; $measure)) as $own
     | ($own | map(. / $largest * 170 | round)) as $lengths
     | (if $link == "connected" or $link == "datagram" then "#1f6fb2" else "#b4b9c0" end) as $colour
     | "<rect x='\($x)' y='\($y)' width='\($lengths | median)' height='20' fill='\($colour)'/>",
       "<path d='M\($x + ($lengths | min)) \($y + 10)H\($x + ($lengths | max))' stroke='#222'/>",
       "<text x='\($x + ($lengths | max) + 6)' y='\($y + 15)'>\($own | median | rounded(10))</text>");

# A bar for each median, with a line from the least to the most.
def chart:
  "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='\(46 + 30 * (links | length))'"
    + " font-family='sans-serif' font-size='13'>",
  "<rect width='100%' height='100%' fill='white'/>",
  (links | to_entries[] | "<text x='10' y='\(51 + 30 * .key)'>\(.value)</text>"),
  panel(95; "tcp"; "TCP, Gbit/s"),
  panel(330; "udp"; "64-byte datagrams, kpps"),
  panel(565; "rtt"; "Round trip, µs (less is better)"),
  "</svg>";
