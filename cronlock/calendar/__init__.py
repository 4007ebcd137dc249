"""When a job is due. Pure: it is handed the time, in whole Unix seconds."""
