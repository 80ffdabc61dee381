# Writes comparison rows as a JSON array. Use it after rows.awk.
function quoted(text) {
  gsub(/[\\"]/, "\\\\&", text)
  return "\"" text "\""
}

{
  printf "%s\n  {\"group\": %s, \"case\": %s, \"unit\": %s, \"peer\": %s, ", NR == 1 ? "[" : ",", quoted($1), quoted($2), quoted($3), quoted($4)
  printf "\"value\": %g, \"peer_value\": %g, \"advantage\": %.3g}", $5, $6, advantage()
}

END { print NR ? "\n]" : "[]" }
