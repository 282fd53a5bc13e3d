"""The peers for tabular data: boosted trees and logistic regression."""
