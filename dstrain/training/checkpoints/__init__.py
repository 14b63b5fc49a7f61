"""What a run saves in order to resume, or to average."""
