# Draws comparison rows as bars, on a logarithmic scale around a tie. Use it after rows.awk.
function label(x, y, style, text) {
  gsub(/&/, "\\&amp;", text)
  gsub(/</, "\\&lt;", text)
  return sprintf("<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, style, text)
}

function position(ratio) { return 470 + 130 * log(ratio < 0.2 ? 0.2 : ratio > 200 ? 200 : ratio) / log(10) }

BEGIN { y = 44; tie = position(1) }

$1 != group {
  group = $1
  body = body label(12, y += 28, "font-weight=\"bold\"", group)
}

{
  ratio = advantage()
  end = position(ratio)
  body = body label(24, y += 19, "", $2 ", against " $4)
  body = body sprintf("<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"13\" fill=\"%s\"/>\n",
    ratio < 1 ? end : tie, y - 11, ratio < 1 ? tie - end : end - tie, ratio < 1 ? "#c8552b" : "#0066b2")
  body = body label((ratio < 1 ? tie : end) + 6, y, "", sprintf(ratio < 10 ? "%.2f×" : "%.0f×", ratio))
}

END {
  printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"830\" height=\"%d\" font-family=\"sans-serif\" font-size=\"13\">\n", y + 16
  print "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>"
  printf "%s", label(12, 24, "font-size=\"16\"", "How many times faster oxshmem is than its peer, in the same run")
  for (tick = 1; tick <= 100; tick *= 10) {
    printf "<path d=\"M%d 56V%d\" stroke=\"%s\"/>\n", position(tick), y + 8, tick == 1 ? "#555" : "#ddd"
    printf "%s", label(position(tick), 50, "text-anchor=\"middle\" fill=\"#555\"", tick "×")
  }
  print body "</svg>"
}
