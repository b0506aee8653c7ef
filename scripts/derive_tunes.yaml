# What derive_tunes.py cannot learn from the poems. These are facts from the manuals.

# The tune of the poems under a title, or under a title with so many characters (乌夜啼 36).
# A title such as 酹江月・念奴娇 needs no entry: it means its second name. ~ is no tune at all.
titles:
  失调名: ~
  乐语: ~
  花舞: ~
  薄媚: ~
  采莲舞: ~
  渔夫舞: ~
  太清舞: ~
  度清霄: ~
  法曲: ~
  采莲令: ~
  自度曲: ~
  甘露歌: ~
  楼心月: ~
  人娇: 殢人娇
  大: 大酺
  征招: 徵招
  六么令: 六幺令
  一翦梅: 一剪梅
  红林擒近: 红林檎近
  一落萦: 一落索
  琐寒窗: 琐窗寒
  撷芳词: 钗头凤
  撷坊词: 钗头凤
  归字谣: 十六字令
  扫地游: 扫花游
  夜飞鹊慢: 夜飞鹊
  添声杨柳枝: 杨柳枝
  渔父: 渔歌子
  渔父词・渔父 62: 渔家傲
  渔歌・渔父: ~
  思佳客: 鹧鸪天
  思越人・朝天子: 鹧鸪天
  水调: 水调歌头
  水调歌: 水调歌头
  木兰花: 玉楼春
  木兰花令: 玉楼春
  木兰花・玉楼春 44: 减字木兰花
  木兰花・玉楼春 101: 木兰花慢
  减字木兰花 56: 玉楼春
  卖花声: 浪淘沙
  浪淘沙令: 浪淘沙
  诉衷情令: 诉衷情
  南徐好: 忆江南
  梦游仙・戚氏: 忆江南
  步虚词・西江月 27: 忆江南
  摸鱼子: 摸鱼儿
  乌夜啼 36: 相见欢
  浣溪沙 48: 山花子
  摊声浣溪沙・浣溪沙: 山花子
  宴桃源・如梦令 47: 阮郎归
  鹤冲天 47: 喜迁莺
  庆春泽 100: 高阳台
  庆春宫・高阳台: 庆春宫
  庆宫春・高阳台: 庆春宫
  雨中花・夜行船: 雨中花慢
  十二时・忆少年: 十二时
  早梅芳・喜迁莺: 早梅芳
  怨王孙・忆王孙: 怨王孙
  上林春・一落萦: 上林春慢
  喜朝天・踏莎行: 喜朝天
  玉连环・解连环 46: 一落索
  玉联环・解连环 47: 一落索
  百字歌・自度曲: 念奴娇
  望梅 106: 解连环
  苏武慢: 选冠子
  梅花引 87: 江城梅花引
  长相思 103: 长相思慢
  长相思 104: 长相思慢
  摊破丑奴儿・采桑子: 促拍丑奴儿

# Titles that are misspelt, or are no name of the tune that their poems are in.
not_names: 人娇 大 菩萨 红林擒近 小冲山 凤皇台上忆吹箫 减兰十梅 古记 木兰花 渔父词 江南曲

# Names that the titles lack or have only once, and those that are also another tune's usual name.
other_names:
  十六字令: 苍梧谣 归字谣
  浣溪沙: 小庭花
  山花子: 摊破浣溪沙 南唐浣溪沙
  水调歌头: 元会曲 台城游
  鹧鸪天: 思佳客 半死桐 醉梅花
  菩萨蛮: 子夜歌 重叠金
  西江月: 步虚词 江月令 白苹香
  临江仙: 谢新恩 雁后归 画屏春
  减字木兰花: 减兰 木兰香
  蝶恋花: 鹊踏枝 凤栖梧 黄金缕 卷珠帘 一箩金
  沁园春: 寿星明
  点绛唇: 南浦月 沙头雨
  念奴娇: 大江东去 赤壁词 壶中天慢 湘月
  清平乐: 忆萝月 醉东风
  贺新郎: 金缕歌 金缕词 貂裘换酒
  满庭芳: 锁阳台
  好事近: 钓船笛
  虞美人: 一江春水 玉壶冰
  水龙吟: 小楼连苑 庄椿岁
  卜算子: 缺月挂疏桐 百尺楼 眉峰碧
  踏莎行: 柳长春 踏雪行
  南歌子: 风蝶令
  柳梢青: 陇头月
  忆江南: 望江南 梦江南 江南好 谢秋娘
  浪淘沙: 浪淘沙令 过龙门
  鹊桥仙: 金风玉露相逢曲
  青玉案: 横塘路
  阮郎归: 碧桃春
  一斛珠: 醉落魄
  采桑子: 丑奴儿令 罗敷媚 罗敷艳歌
  摸鱼儿: 迈陂塘 双蕖怨
  长相思: 双红豆 吴山青
  小重山: 小重山令
  霜天晓角: 月当窗
  齐天乐: 如此江山 五福降中天
  眼儿媚: 秋波媚
  定风波: 定风波令
  渔歌子: 渔父 渔父词
  玉楼春: 木兰花
  喜迁莺: 鹤冲天
  祝英台近: 月底修箫谱
  相见欢: 乌夜啼 上西楼 秋夜月
  烛影摇红: 忆故人
  昭君怨: 宴西园 一痕沙
  调笑令: 古调笑 宫中调笑 转应曲
  桂枝香: 疏帘淡月
  高阳台: 庆春泽
  捣练子: 深院月 捣练子令
  破阵子: 十拍子
  人月圆: 青衫湿
  暗香: 红情
  疏影: 绿意
  钗头凤: 撷芳词 折红英
  河满子: 何满子
  金人捧露盘: 上西平 西平曲
  石州慢: 石州引
  渡江云: 三犯渡江云
  扫花游: 扫地游
  离亭宴: 离亭燕
  燕山亭: 宴山亭

# The opening of the poem that the manuals print as a tune's model. Its variant comes first, and is
# kept however few follow it.
models:
  雨霖铃: 寒蝉凄切
  声声慢: 寻寻觅觅
  钗头凤: 红酥手
  凤凰台上忆吹箫: 香冷金猊
  扬州慢: 淮左名都
  暗香: 旧时月色
  疏影: 苔枝缀玉
  长亭怨慢: 渐吹尽
  惜红衣: 簟枕邀凉
  翠楼吟: 月冷龙沙
  双双燕: 过春社了
  寿楼春: 裁春衫寻芳
  眉妩: 渐新痕悬柳
  千秋岁引: 别馆寒砧
  喝火令: 见晚情如旧
  酷相思: 月挂霜林
  锦缠道: 燕子呢喃
  粉蝶儿: 昨日春如
  望江东: 江水西头

# The length of the variant that the manuals put first, where the corpus has more of another.
first_variant:
  忆江南: 27

# Tunes whose first stanza is also a variant by itself (单调), which is older than the corpus.
single_stanzas: 江城子 南歌子 天仙子

# Tunes that repeat words. In others a repeat is chance, or one poet's habit.
repeats: 如梦令 忆秦娥 长相思 调笑令 潇湘神 法驾导引 钗头凤 醉春风 东坡引

# Oblique rhymes that are 入 by custom, though under 60% of the examples have it.
entering_rhymes: 念奴娇 桂枝香 雨霖铃 声声慢 暗香 疏影 石州慢 忆少年 霓裳中序第一 惜红衣 兰陵王 六丑

# The characters in each stanza but the last, by tune and length. A tune that is not here has one
# stanza if it is short, and else two, which part where the halves match best.
stanzas:
  清平乐 46: [22]
  调笑令 38: []
  水龙吟 102: [52]
  花心动 104: [52]
  兰陵王 130: [48, 42]
  六州歌头 143: [71]
  宴清都 102: [52]
  天香 96: [51]
  法曲献仙音 92: [39]
  西河 105: [33, 36]
  西河 104: [33, 36]
  玲珑四犯 101: [49]
  宝鼎现 157: [53, 55]
  八六子 88: [30]
  瑞龙吟 133: [27, 27]
  莺啼序 240: [49, 51, 71]
  一寸金 108: [54]
  梦玉人引 85: [42]
  长亭怨慢 97: [48]
  雨霖铃 102: [50]
  雨霖铃 103: [51]
  黄莺儿 96: [48]
  惜秋华 93: [47]
  绕佛阁 100: [50]
  瑞鹤仙 102: [52]
