CREATE TABLE samples (
  id INT,
  s STRING
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       REGEXP_REPLACE(s, '[\uD83C\uDC00-\uD83E\uDDFF]', '') AS no_emoji,
       REGEXP(s, '\uD83D\uDE00') AS smiles,
       REGEXP_REPLACE(s, '[\uD800-\uDFFF]', '') AS no_halves,
       REGEXP_REPLACE(s, '[^\u0000-\uFFFF]', '') AS basic_plane,
       REGEXP_REPLACE(s, '^\s+|\s+$', '') AS trimmed,
       CHAR_LENGTH(REGEXP_REPLACE('x' || REPEAT(' ', 2000) || s, '^\s+|\s+$', '')) AS trimmed_length,
       REGEXP_REPLACE(s, '$', '!') AS ends,
       REGEXP_REPLACE(s, '\s*?$', '!') AS lazy_ends,
       REGEXP_REPLACE(s, '(\w|\s)\Z', '!') AS last_one,
       REGEXP_EXTRACT(s, '(\w+)(,|$)', 2) AS end_in_group,
       REGEXP_EXTRACT(s, '(\w)$|(\s)', 2) AS later_group,
       REGEXP_EXTRACT(s, '\w$\s') AS past_the_end,
       REGEXP_COUNT(s, '\n$') AS breaks
FROM samples;
