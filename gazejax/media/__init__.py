"""Pictures, videos and tables in, arrays out; and the files that gazejax writes."""
