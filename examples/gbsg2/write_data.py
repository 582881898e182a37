"""Write the training and test rows of scikit-survival's guide "Using Random Survival Forests" to data/."""

from pathlib import Path

from sklearn.model_selection import train_test_split
from sksurv.datasets import load_gbsg2
from sksurv.preprocessing import OneHotEncoder

features, outcome = load_gbsg2()
# The guide one-hot encodes the binary columns, and appends the tumor grade as a number.
table = OneHotEncoder().fit_transform(features.drop(columns="tgrade"))
table["tgrade"] = features["tgrade"].astype(str).map({"I": 0, "II": 1, "III": 2})
table = table.assign(time=outcome["time"], event=outcome["cens"])

data_directory = Path(__file__).with_name("data")
data_directory.mkdir(exist_ok=True)
train, test = train_test_split(table, test_size=0.25, random_state=20)
train.to_csv(data_directory / "train.csv", index=False)
test.to_csv(data_directory / "test.csv", index=False)
