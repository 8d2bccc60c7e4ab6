SELECT CURRENT_TIMESTAMP > TIMESTAMP '2024-01-01 00:00:00' AS has_timestamp,
       CURRENT_ROW_TIMESTAMP() > TIMESTAMP '2024-01-01 00:00:00' AS has_row_timestamp,
       CURRENT_TIME >= TIME '00:00:00' AS has_time,
       LOCALTIME >= TIME '00:00:00' AS has_local_time,
       TYPEOF(CURRENT_ROW_TIMESTAMP()) AS row_timestamp_type;
