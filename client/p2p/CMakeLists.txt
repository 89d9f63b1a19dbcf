# Matches tagged messages to their receives, and stores those that arrive first.
muster_folder(USES client/executor)
