"""A real run's news on the terminal."""

from confide.cli.display import LiveProgress, console
from confide.federation.watcher import Watcher


class News(Watcher):
    def announced(self, news: str) -> None:
        console.print(news, soft_wrap=True)


class NewsAndProgress(News, LiveProgress):
    pass
