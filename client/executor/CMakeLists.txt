# Runs one collective over links: moves and reduces its bytes, and checks that the ranks agree.
muster_folder(USES client/algorithms client/link)
